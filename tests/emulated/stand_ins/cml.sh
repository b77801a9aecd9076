# CML's runner. Like the real one, it does not stop for a signal during a job.

say() { echo "{\"level\":\"info\",\"message\":\"runner status\",\"status\":\"$1\"}" >&2; }
leave() { ask leave && say terminated && exit 0; }

[[ $1 == runner ]] || exec echo "cml $*"
for each; do
  case $each in
  --name=*) name=${each#*=} ;;
  --idle-timeout=*) idle=${each#*=} ;;
  --token=*) REPO_TOKEN=${each#*=} ;;
  --single) single=yes ;;
  esac
done
ask register "$REPO_TOKEN $name cml" >/dev/null && ask connect || exit 1
unset REPO_TOKEN
trap leave TERM
say ready
SECONDS=0
while ((idle <= 0 || SECONDS <= idle)); do
  await_job || continue
  trap '' TERM
  say job_started && run_job && say job_ended
  trap leave TERM
  [[ $single ]] && break
  SECONDS=0
done
leave
