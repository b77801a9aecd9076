# Runs the set-up and the agent, and ends them at the deadline. There is always one, except during a job, and while
# a runner with no idle timeout waits for one. The agent's file turns the lines of its log into the calls below.

# Takes the seconds that the agent may need beyond the usual ones.
muster_rest() {
  if [[ $MUSTER_SINGLE && -e $muster_live/worked ]]; then
    muster_allow $((120 + ${1:-0})) "ended: the single job is done"
  else # an agent that has a clock of its own goes first
    muster_allow $((MUSTER_IDLE_SECONDS ? MUSTER_IDLE_SECONDS + MUSTER_SLACK_SECONDS + ${1:-0} : 0)) \
      "ended: no job for $MUSTER_IDLE_SECONDS seconds"
  fi
}

# An agent that restarts itself gains no time by it.
muster_on_ready() {
  [[ -e $muster_live/ready ]] && return
  : >"$muster_live/ready"
  muster_say ready
  muster_rest
}

muster_on_job() {
  muster_on_ready
  : >"$muster_live/worked"
  muster_allow 0 ""
  muster_say "job started"
}

muster_follow() {
  local line last=''
  trap '' TERM INT
  while IFS= read -r line && [[ $line != *muster-end-of-log ]]; do
    printf '%s\n' "$line"
    muster_read "$line" "${last:0:400}"
    [[ -z $line || ($last == *'"level":"error"'* && $line != *'"level":"error"'*) ]] || last=$line
  done
  printf %s "${last:0:400}" >"$muster_live/last"
}

# A reboot ends the runner like any other exit, unless the set-up expects it.
muster_may_start() {
  printf x >>"$muster_dir/starts"
  sync "$muster_dir/starts" # or a reset would forget it
  case $(<"$muster_dir/starts") in
  x) ;;
  xx | xxx) rm "$muster_dir/may-reboot" 2>/dev/null ;;
  *) rm -f "$muster_dir/may-reboot" && false ;;
  esac
}

muster_stop() {
  [[ -e $muster_dir/may-reboot ]] || muster_conclude "$1"
  muster_tick
  muster_kill_at=${muster_kill_at:-$((muster_clock + 55))}
  kill -TERM "$muster_pid" 2>/dev/null
}

muster_supervise() {
  local worker=''
  while [[ -e /proc/$muster_pid ]]; do
    if muster_has_worker; then
      worker=seen
      muster_allow 0 ""
    elif [[ $worker ]]; then
      worker=
      : >"$muster_live/worked"
      muster_rest
    fi
    if [[ $muster_kill_at ]]; then
      muster_tick
      ((muster_clock < muster_kill_at)) || kill -KILL -- "-$muster_pid"
    elif muster_is_late 0; then
      rm -f "$muster_dir/may-reboot"
      [[ -e $muster_live/ready ]] || muster_why+=": it was at $(<"$muster_live/step")"
      muster_stop "$muster_why"
    fi
    sleep 1
  done
}

muster_run() {
  local status follower step last
  muster_may_start || muster_conclude "failed: the machine was restarted"
  echo $$ >"$muster_live/pid"
  [[ ! -e $muster_live/outcome ]] || return 1
  muster_allow "$MUSTER_SETUP_SECONDS" "failed: set-up did not finish in time"
  muster_step "the start"
  exec {muster_events}> >(muster_follow)
  follower=$! muster_kill_at=
  set -m # a group of its own, in which jobs can get SIGINT
  muster_work </dev/null 2>&1 &
  muster_pid=$!
  set +m
  trap 'muster_stop "ended: it was told to stop"' TERM INT
  muster_supervise
  wait "$muster_pid"
  status=$?
  kill -KILL -- "-$muster_pid" 2>/dev/null
  echo muster-end-of-log >&"$muster_events"
  wait "$follower"
  [[ ! -e $muster_dir/may-reboot ]] || return 0
  step=$(<"$muster_live/step") last=$(<"$muster_live/last")
  if [[ ! -e $muster_live/ready ]]; then
    muster_conclude "failed: set-up failed: $step ended with status $status${last:+: $last}"
  elif ((status)); then
    muster_conclude "failed: the agent ended with status $status${last:+: $last}"
  else
    muster_conclude "ended: the agent has finished"
  fi
  ! grep -q ^failed "$muster_live/outcome"
}
