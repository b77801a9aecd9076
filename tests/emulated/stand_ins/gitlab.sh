# gitlab-runner run-single. It says that it starts before any contact, and goes on after a refusal.

say() { echo "{\"level\":\"info\",\"msg\":\"$1\",\"time\":\"2026-01-01T00:00:00Z\"}" >&2; }

[[ " $* " == *' run-single '* ]] || exit 1
printf '%s\n' "$@" >/run/agent-arguments
for each; do
  case $each in
  --wait-timeout=*) idle=${each#*=} ;;
  --token=*) CI_SERVER_TOKEN=${each#*=} ;;
  --max-builds=*) left=${each#*=} ;;
  esac
done
token=$CI_SERVER_TOKEN
unset CI_SERVER_TOKEN # jobs run in containers
trap 'say "Requested exit: terminated"; exit 0' TERM
say 'Starting runner for https://gitlab.com with token 1 ...'
until ask connect "$token"; do
  say 'Runner is not healthy!'
  sleep 3
done
SECONDS=0
while ((idle <= 0 || SECONDS <= idle)); do
  await_job || continue
  say 'Checking for jobs... received' && run_job && say 'Job succeeded'
  ((--left)) || break
  SECONDS=0
done
