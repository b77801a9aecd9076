# shellcheck shell=bash
# The functions that one node of a job calls on another.

# Sends the signal $2 to this node's processes of the step with the key $1. A negative id is a process group.
signal_step() {
  local each
  [[ $2 != TERM ]] || : >"$run/tasks/$1.stopped" # for a process that has not registered yet
  [[ ! -e $run/tasks/$1 ]] || while read -r each; do
    kill "-$2" -- "$each" || kill "-$2" "${each#-}"
  done <"$run/tasks/$1" 2>/dev/null
  return 0
}

# Adds the id $1 to this node's processes of the current step. Fails if the step has been stopped.
register_process() {
  echo "$1" >>"$run/tasks/$step_key"
  [[ ! -e $run/tasks/$step_key.stopped ]]
}

# Makes this node's entrypoint exit with the status $1.
release_node() {
  local server
  [[ -e $run/status ]] || echo "$1" >"$run/status"
  read -r server <"$run/sshd" && kill "$server"
}

# Joins the job as the Pod with the index $1, and stays until the first node's connection closes. It prints the time at
# which the Pod started, or else why the node cannot be used.
hold_node() {
  # The address may be out of date, or an earlier try of the job may still hold this node.
  ((pod_index == $1)) && (set -C && echo $$ >"$run/holder") 2>/dev/null || exit
  (check_gpu_model) 2>&1 && echo "$pod_started"
  read -r _
  release_node 1
}
