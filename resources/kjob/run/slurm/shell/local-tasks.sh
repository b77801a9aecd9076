# shellcheck shell=bash
# Runs one node's tasks of a step, as slurmstepd does: it copies their streams, passes on signals, and waits for them.
source "$MUSTER_SLURM/scripts/node-calls.sh"
source "$MUSTER_SLURM/scripts/task.sh"

# Sets $inputs to $1 files that each give all of standard input, or to none if standard input itself will do.
copy_input() {
  local index
  inputs=() feeder=''
  (($1 > 1)) && [[ ! /dev/fd/0 -ef /dev/null ]] || return 0
  for ((index = 0; index < $1; index++)); do
    if [[ -f /dev/fd/0 ]]; then inputs+=(/dev/fd/0); else inputs+=("$run/$$.$BASHPID.$index"); fi
  done
  [[ ! -f /dev/fd/0 ]] || return 0
  mkfifo "${inputs[@]}" || exit
  (trap '' PIPE "${passed_signals[@]}" && exec tee "${inputs[@]:1}" >"${inputs[0]}" 2>/dev/null) <&0 &
  feeder=$!
}

# Waits for the processes in $groups. Sets $statuses to theirs, and $status to the highest. With --kill-on-bad-exit,
# it calls the function $1 as soon as one has failed.
await_groups() {
  local each live=yes highest=0
  while [[ ${given[kill-on-bad-exit]:-0} != 0 && -n $live && -z $stopping ]]; do
    live=''
    for each in "${groups[@]}"; do
      if kill -0 "$each" 2>/dev/null; then live=yes; else wait "$each" 2>/dev/null || "$1"; fi
    done
    [[ -z $live ]] || sleep 0.1
  done
  statuses=()
  for each in "${groups[@]}"; do
    await "$each"
    statuses+=("$status")
    ((status <= highest)) || highest=$status
  done
  status=$highest
}

signal_groups() {
  local each
  for each in "${groups[@]}"; do kill "-$1" -- "-$each" 2>/dev/null; done
}

# Kills the processes in $groups after the grace period. Sets $killer to the process that waits for that.
kill_groups_later() {
  (sleep "$grace" && signal_groups KILL) </dev/null >/dev/null 2>&1 4>&- 5>&- &
  killer=$!
}

# Sends SIGTERM to the tasks only once, although it may come from both srun and the entrypoint.
stop_tasks() {
  [[ -z $stopping ]] || return 0
  stopping=yes
  signal_groups TERM
  kill_groups_later
}

# Copies the output of the task $1 in whole lines, as Slurm does, so that the lines of several tasks do not mix.
relay() {
  trap '' "${passed_signals[@]}" TERM
  exec 4>&- 5>&-
  if [[ -n ${given[label]} ]]; then
    label "$1"
  elif [[ -z ${given[unbuffered]} && $2 == output ]] && ((tasks > 1)) && type -P stdbuf >/dev/null; then
    LC_ALL=C exec stdbuf -oL sed ''
  else
    exec cat
  fi
}

# Starts the local task $1. Its output goes through relays where that has lines to keep apart, or where a process that
# it leaves behind would keep the SSH connection open.
start_task() {
  local rank=${ranks[$1]} label_files=''
  exec 4>&1 5>&2
  if [[ -n ${given[label]} && ${given[output]:-all}${given[error]:-all} != allall ]]; then
    label_files=yes
  elif [[ -n ${given[label]}$is_remote ]]; then
    exec 4> >(relay "$rank" output) && relays+=($!)
    exec 5> >(relay "$rank" error >&2) && relays+=($!)
  elif ((tasks > 1)) && [[ ${given[output]:-all} == all ]]; then
    exec 4> >(relay "$rank" output) && relays+=($!)
  fi
  # Job control gives the task a process group. While it is on, Bash would also report each job that finishes.
  set -m
  if ((${#inputs[@]})); then
    task "$1" "$label_files" <"${inputs[$1]}" >&4 2>&5 4>&- 5>&- &
  else
    task "$1" "$label_files" <&0 >&4 2>&5 4>&- 5>&- &
  fi
  set +m
  groups+=($!)
  exec 4>&- 5>&-
}

# Kills what the tasks have left running, as Slurm does at the end of a step, and waits for the last of their output.
end_leftovers() {
  local each descriptor
  [[ -z ${given[wait-for-children]} ]] || wait_for_exit $((1 << 31)) "${groups[@]/#/-}"
  # A task's children may be writing a checkpoint, or their last lines.
  wait_for_exit "$((${stopping:+1} + 0 ? grace : 2))" "${groups[@]/#/-}" "${relays[@]}"
  signal_groups KILL
  for each in "${relays[@]}"; do
    kill -0 "$each" 2>/dev/null || continue
    for descriptor in /proc/[0-9]*/fd/*; do
      [[ $descriptor == /proc/$each/* || ! $descriptor -ef /proc/$each/fd/0 ]] || { descriptor=${descriptor#/proc/} && kill -KILL "${descriptor%%/*}"; }
    done 2>/dev/null
    while kill -0 "$each" 2>/dev/null; do sleep 0.05; done
  done
}

# Runs this node's tasks, and exits with their highest status. $1 is set if srun is on another node.
run_local_tasks() {
  local each index is_remote=$1
  groups=() relays=() stopping='' killer=''
  trap stop_tasks TERM
  for each in "${passed_signals[@]}"; do
    # shellcheck disable=SC2064
    trap "signal_groups $each" "$each"
  done
  register_process "$BASHPID" || exit 143
  [[ -z $is_remote ]] || : >"$run/steps/$$"
  describe_node
  open_task_files "${ranks[@]}"
  copy_input "${#ranks[@]}"
  for index in "${!ranks[@]}"; do start_task "$index"; done
  [[ -z $stopping ]] || { stopping='' && stop_tasks; } # some had not started yet
  await_groups stop_tasks
  end_leftovers
  [[ -z $feeder$killer ]] || kill ${feeder:+"$feeder"} ${killer:+"$killer"} 2>/dev/null
  rm -f "$run/tasks/$step_key"{,.stopped}
  [[ -z $is_remote ]] || rm -f "$run/steps/$$" "$run/$$".*
  exit "$status"
}
