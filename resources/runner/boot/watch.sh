# Supervises the set-up and the agent, and stops them at the deadline. There is always a deadline, except during a job
# and while a runner without an idle timeout waits for one. Each agent's muster_on_line turns its log into the calls below.

# Sets the deadline for an idle runner. Takes any extra seconds that the agent needs.
muster_set_idle() {
  if [[ $MUSTER_SINGLE && -e $muster_live/worked ]]; then
    muster_set_deadline $((120 + ${1:-0})) "ended: the single job is done"
  else # the slack lets an agent with its own idle timer exit first
    muster_set_deadline $((MUSTER_IDLE_SECONDS ? MUSTER_IDLE_SECONDS + MUSTER_SLACK_SECONDS + ${1:-0} : 0)) \
      "ended: no job for $MUSTER_IDLE_SECONDS seconds"
  fi
}

# Acts only the first time, so that an agent gains no time by restarting itself.
muster_on_ready() {
  [[ -e $muster_live/ready ]] && return
  : >"$muster_live/ready"
  muster_log ready
  muster_set_idle
}

muster_on_job() {
  muster_on_ready
  : >"$muster_live/worked"
  muster_set_deadline 0 ""
  muster_log "job started"
}

muster_follow() {
  local line last=''
  trap '' TERM INT
  while IFS= read -r line && [[ $line != *muster-end-of-log ]]; do
    printf '%s\n' "$line"
    muster_on_line "$line" "${last:0:400}"
    [[ -z $line || ($last == *'"level":"error"'* && $line != *'"level":"error"'*) ]] || last=$line
  done
  printf %s "${last:0:400}" >"$muster_live/last"
}

# Fails after a reboot, unless the set-up expected it. The runner is then removed, as after any other exit.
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
  [[ -e $muster_dir/may-reboot ]] || muster_set_outcome "$1"
  muster_read_clock
  muster_kill_at=${muster_kill_at:-$((muster_clock + 55))}
  kill -TERM "$muster_pid" 2>/dev/null
}

muster_supervise() {
  local worker=''
  while [[ -e /proc/$muster_pid ]]; do
    if muster_has_worker; then
      worker=seen
      muster_set_deadline 0 ""
    elif [[ $worker ]]; then
      worker=
      : >"$muster_live/worked"
      muster_set_idle
    fi
    if [[ $muster_kill_at ]]; then
      muster_read_clock
      ((muster_clock < muster_kill_at)) || kill -KILL -- "-$muster_pid"
    elif muster_is_late 0; then
      rm -f "$muster_dir/may-reboot"
      [[ -e $muster_live/ready ]] || muster_reason+=": it was at $(<"$muster_live/step")"
      muster_stop "$muster_reason"
    fi
    sleep 1
  done
}

muster_run() {
  local status follower step last
  muster_may_start || muster_set_outcome "failed: the machine was restarted"
  echo $$ >"$muster_live/pid"
  [[ ! -e $muster_live/outcome ]] || return 1
  muster_set_deadline "$MUSTER_SETUP_SECONDS" "failed: set-up did not finish in time"
  muster_step "the start"
  exec {muster_events}> >(muster_follow)
  follower=$! muster_kill_at=
  set -m # a separate process group, in which jobs can get SIGINT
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
    muster_set_outcome "failed: set-up failed: $step ended with status $status${last:+: $last}"
  elif ((status)); then
    muster_set_outcome "failed: the agent ended with status $status${last:+: $last}"
  else
    muster_set_outcome "ended: the agent has finished"
  fi
  ! grep -q ^failed "$muster_live/outcome"
}
