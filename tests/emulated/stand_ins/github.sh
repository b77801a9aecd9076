# Runner.Listener, the program behind the scripts of GitHub's agent. It has no idle timeout.

say() { printf '%(%F %T)TZ: %s\n' -1 "$1"; }

home=${0%/bin/*} token=$ACTIONS_RUNNER_INPUT_TOKEN name=$ACTIONS_RUNNER_INPUT_NAME labels=$ACTIONS_RUNNER_INPUT_LABELS
one_use=$ACTIONS_RUNNER_INPUT_JITCONFIG command=$1
unset "${!ACTIONS_RUNNER_INPUT_@}"
while shift; do
  case $1 in
  --token) token=$2 ;;
  --name) name=$2 ;;
  --labels) labels=$2 ;;
  esac
done
case $command in
configure) ask register "$token $name $labels" >"$home/.credentials" ;;
remove) ask leave "$token" ;;
run)
  trap 'exit 0' INT
  ask connect "${one_use:-$(<"$home/.credentials")}" || ! echo 'An error occurred: Not configured.' || exit 1
  say 'Listening for Jobs'
  cp /bin/bash "$home/bin/Runner.Worker"
  while :; do
    await_job || continue
    say 'Running job: train' && run_job "$home/bin/Runner.Worker" && say 'Job train completed with result: Succeeded'
    [[ -z $one_use ]] || exit 0
  done
  ;;
esac
