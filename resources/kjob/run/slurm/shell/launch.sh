# shellcheck shell=bash
# Runs a step for srun: starts each node's tasks, here or through OpenSSH, passes on signals, and waits for them.
source "$MUSTER_SLURM/scripts/local-tasks.sh"
source "$MUSTER_SLURM/scripts/mpi.sh"
source "$MUSTER_SLURM/scripts/remote.sh"

# The variables that describe a step to another process.
step_state=(given variables step step_key tasks nodes cyclic cpus_per_task gpus_per_task rank_width open_mode)

# Sets $variables to those that all tasks of the step share.
describe_step() {
  local each rest=$((tasks % nodes)) per_node='' items launcher=$pod_address
  join_hosts "${members[@]}"
  ((rest == 0)) || per_node="$((tasks / nodes + 1))(x$rest),"
  per_node+="$((tasks / nodes))(x$((nodes - rest)))"
  per_node=${per_node//(x1)/}
  set_host 0
  [[ -z $on_every_node ]] || launcher=${SLURM_JOB_FIRST_NODE_IP:-}
  variables=(
    {SLURM_LAUNCH_NODE_IPADDR,SLURM_SRUN_COMM_HOST}"=${launcher:-$host}"
    {SLURM_STEP_ID,SLURM_STEPID}"=$step" {SLURM_NTASKS,SLURM_NPROCS,SLURM_STEP_NUM_TASKS}"=$tasks"
    {SLURM_NNODES,SLURM_STEP_NUM_NODES}"=$nodes" {SLURM_TASKS_PER_NODE,SLURM_STEP_TASKS_PER_NODE}"=$per_node"
    "SLURM_STEP_NODELIST=$node_list"
  )
  [[ -z $cpus_per_task ]] || variables+=("SLURM_CPUS_PER_TASK=$cpus_per_task" "SLURM_TRES_PER_TASK=cpu=$cpus_per_task")
  [[ -z ${given[ntasks-per-node]} ]] || variables+=("SLURM_NTASKS_PER_NODE=${given[ntasks-per-node]}")
  IFS=, read -r -a items <<<"${given[export]}"
  for each in "${items[@]}"; do [[ ! $each =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || variables+=("$each"); done
}

# Opens the files that all tasks share, as srun does on its own node. The tasks then use this process's streams, and
# descriptor 6 stays srun's standard error.
open_shared_files() {
  exec 6>&2
  open_mode=${given[open-mode]:-$open_mode}
  if [[ ! ${given[input]:-all} =~ ^(all|[0-9]+)$ ]] && ! differs_by_node "${given[input]}"; then
    expand "${given[input]}"
    exec <"$file" || exit
    given[input]=all
  fi
  if [[ ${given[output]:-all} != all ]] && ! differs_by_node "${given[output]}"; then
    open_file "${given[output]}"
    exec >>"$file" 2>&1
    given[output]=all
  fi
  if [[ ${given[error]:-all} != all && ${given[output]:-all} == all ]] && ! differs_by_node "${given[error]}"; then
    open_file "${given[error]}"
    exec 2>>"$file"
    given[error]=all
  fi
  # Other nodes write to the same file, if each runs a script that has sent the step's output to one.
  if [[ -n $on_every_node ]]; then
    [[ ! -f /dev/fd/1 ]] || exec >>/dev/fd/1
    [[ ! -f /dev/fd/2 ]] || exec 2>>/dev/fd/2
  fi
}

# Runs the tasks of node $1, and exits with their status.
run_node() {
  local script
  trap - EXIT
  exec 6>&-
  (($1 != node)) || run_local_tasks ''
  printf -v script '%q ' "$BASH" -p -c \
    'source "$MUSTER_SLURM/scripts/common.sh" && source "$MUSTER_SLURM/scripts/local-tasks.sh" || exit
    unset -v given && eval "$1" && command=("${@:2}") && run_local_tasks remote' \
    srun "$state; placement[$1]='${placement[$1]}'" "${command[@]}"
  run_remote "$1" "$context$script"
}

# Starts the tasks of the nodes in $members, and sets $groups to a process group for each node.
start_nodes() {
  local index context state
  if [[ ${members[*]} != "$node" ]]; then
    context=$(print_context) state=$(declare -p "${step_state[@]}")
  fi
  copy_input "${#members[@]}"
  for index in "${!members[@]}"; do
    set -m
    if ((${#inputs[@]})); then run_node "${members[index]}" <"${inputs[index]}" & else run_node "${members[index]}" <&0 & fi
    set +m
    groups+=($!)
  done
}

# Sends the signal $1 to the step's tasks on every node.
signal_nodes() {
  local each
  for each in "${members[@]}"; do
    if ((each == node)); then
      signal_step "$step_key" "$1"
    else
      (trap '' "${passed_signals[@]}" TERM && call_node "$each" signal_step "$step_key" "$1") </dev/null >/dev/null 2>&1 6>&- &
    fi
  done
}

# Stops the step only once, although the entrypoint signals both srun and the script's process group.
stop_step() {
  [[ -z $stopping ]] || return 0
  stopping=yes
  [[ -n $step ]] || return 0
  signal_nodes TERM
  [[ -z $through_mpirun ]] || kill_groups_later 6>&-
}

# Enforces --time, and stops the tasks if srun itself is killed.
watch_step() {
  local started=$SECONDS
  trap - EXIT
  ((limit)) || exec 6>&-
  while kill -0 $$ 2>/dev/null; do
    if ((limit && SECONDS - started >= limit)); then
      echo "srun: error: step $SLURM_JOB_ID.$step cancelled due to its time limit" >&6
      kill -TERM $$
      limit=0
    fi
    sleep 1 6>&-
  done
  signal_nodes TERM
}

# Leaves in $members the nodes on which this process starts tasks, and fails the job if it cannot reach them.
check_reach() {
  [[ -z $has_ssh && ${members[*]} != "$node" ]] || return 0
  if [[ -z $on_every_node ]]; then
    explain_missing_ssh
    abort "srun cannot start tasks on the other nodes. $why_no_ssh"
  fi
  members=()
  [[ -z ${placement[node]} ]] || members=("$node")
}

# Runs the step, and sets $status to the highest exit status of its tasks.
run_step() {
  local each watcher
  groups=() members=() stopping='' feeder='' killer='' through_mpirun='' step_key=$node-$$-$RANDOM
  trap 'rm -f "$run/steps/$$" "$run/$$".*' EXIT
  trap stop_step TERM
  for each in "${passed_signals[@]}"; do
    # shellcheck disable=SC2064
    trap "signal_nodes $each" "$each"
  done
  : >"$run/steps/$$"
  reserve_resources
  describe_step
  [[ -n $on_every_node && -n $unchecked ]] || ! uses_mpi || through_mpirun=yes
  if [[ -n $through_mpirun ]]; then check_mpirun; else check_reach; fi
  status=0
  ((${#members[@]})) || return 0
  [[ -z $stopping ]] || exit 143
  open_shared_files
  if [[ -n $through_mpirun ]]; then
    start_ranks 6>&-
  else
    may_use_mpi && variables+=("${no_mpich[@]}" "${no_open_mpi[@]}")
    start_nodes
  fi
  read_limit
  set -m
  watch_step </dev/null >/dev/null 2>&1 &
  set +m
  watcher=$!
  disown
  await_groups stop_step
  kill -KILL -- "-$watcher" 2>/dev/null
  [[ -z $feeder$killer ]] || kill ${feeder:+"$feeder"} ${killer:+"$killer"} 2>/dev/null
  [[ -z $through_mpirun ]] || signal_groups KILL
  for each in "${!statuses[@]}"; do
    set_host "${members[each]}"
    [[ -z $through_mpirun ]] || host=$node_list
    ((statuses[each] == 0)) || echo "srun: error: a task on $host exited with code ${statuses[each]}" >&6
  done
}
