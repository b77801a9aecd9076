# shellcheck shell=bash
# Assigns a step's tasks to nodes, reserves their CPUs and GPUs, and runs them. srun has put its options in $given.

# Sets the variable $1 to the count $2, which may be empty.
count() {
  [[ $2 =~ ^[0-9]{0,9}$ ]] || fail "\"$2\" is not a count"
  printf -v "$1" %s "${2:+$((10#0$2))}"
}

# Sets the variable $1 to the number of GPUs in $2, which is `[gpu:][TYPE:]COUNT`.
count_gpus() {
  local text=${2##*:}
  [[ $text =~ ^[0-9]*$ ]] || text=1
  [[ ${2,,} != none ]] || text=0
  count "$1" "$text"
}

# Fails if the step's memory on a node is more than the job has there. $1 is its number of CPUs.
check_memory() {
  local option times form='^([0-9]{1,9})([KMGT]?)' units=KMGT
  [[ -n $node_mebibytes ]] || return 0
  for option in "mem 1" "mem-per-cpu $1" "mem-per-gpu $gpus"; do
    read -r option times <<<"$option"
    [[ ${given[$option]^^} =~ $form ]] || continue
    local smaller=${units%%"${BASH_REMATCH[2]:-M}"*}
    (((10#${BASH_REMATCH[1]} * times << 10 * ${#smaller}) <= node_mebibytes * 1024)) ||
      fail "Memory required by task is not available: a node of this job has $node_mebibytes MiB"
  done
}

# --tres-per-task is a later spelling of --cpus-per-task and --gpus-per-task.
read_tres() {
  local cpu='(^|,)cpu[=:]([0-9]+)' gpu='(^|,)(gres[/:])?gpu(:[^,=]*)?[=:]([0-9]+)'
  [[ ! ${given[tres-per-task]} =~ $cpu ]] || : "${given[cpus-per-task]:=${BASH_REMATCH[2]}}"
  [[ ! ${given[tres-per-task]} =~ $gpu ]] || : "${given[gpus-per-task]:=${BASH_REMATCH[4]}}"
}

# Sets $members to the job's numbers for the nodes in the list $1.
index_hosts() {
  local each index
  members=()
  list_hosts "$1"
  for each in "${hosts[@]}"; do
    if [[ ${each%%.*} =~ ^"$name"-([0-9]{1,9})$ ]] && ((job_nodes == 1 || 10#${BASH_REMATCH[1]} < job_nodes)); then
      index=$((job_nodes == 1 ? 0 : 10#${BASH_REMATCH[1]}))
      members[index]=$index
    elif [[ $1 == "${given[nodelist]}" ]]; then
      fail "\"$each\" is not a node of this job"
    fi
  done
  members=("${members[@]}")
}

# Sets $tasks, $nodes, $members (the step's nodes, as indexes in the job), $step_node (this node's index in
# the step, or empty if it has no task), and the tasks' CPUs and GPUs.
assign_tasks() {
  local asked_nodes=${given[nodes]%%-*} per_node first each index gres='(^|,)(gpu[^,]*|none|NONE)'
  read_tres
  count tasks "${given[ntasks]}"
  count nodes "$asked_nodes"
  count per_node "${given[ntasks-per-node]}"
  count first "${given[relative]:-0}"
  count cpus_per_task "${given[cpus-per-task]:-${SRUN_CPUS_PER_TASK:-}}"
  [[ $tasks != 0 && $nodes != 0 && $per_node != 0 && $cpus_per_task != 0 ]] || fail '"0" is not a count'

  index_hosts "${given[exclude]}"
  local excluded=" ${members[*]} " unused=${#members[@]}
  index_hosts "${given[nodelist]}"
  count_gpus each "${given[gpus]}"
  count index "${given[ntasks-per-gpu]}"
  [[ -n $tasks ]] || ((each * index == 0)) || tasks=$((each * index))

  if [[ -z $tasks ]]; then
    [[ -n $per_node ]] && tasks=$((per_node * ${nodes:-$job_nodes})) || count tasks "${SLURM_NTASKS:-}"
    if [[ -n $nodes && -z $per_node && -n ${SLURM_NTASKS_PER_NODE:-} ]]; then
      count per_node "$SLURM_NTASKS_PER_NODE"
      tasks=$((per_node * nodes))
    fi
    ((${#members[@]} == 0)) || [[ -n $nodes$tasks ]] || tasks=${#members[@]}
    : "${tasks:=${nodes:-$job_tasks}}"
  fi
  if [[ -z $nodes ]]; then
    nodes=$((${#members[@]} ? ${#members[@]} : job_nodes - first - unused))
    [[ -z $per_node ]] || ((nodes * per_node < tasks)) || nodes=$(((tasks + per_node - 1) / per_node))
  fi
  ((nodes <= tasks)) || nodes=$tasks
  ((nodes > 0 && first + nodes + unused <= job_nodes)) || fail "the step asks for more than the job's $job_nodes node(s)"
  for ((index = first; ${#members[@]} < nodes; index++)); do
    [[ " ${members[*]}$excluded" == *" $index "* ]] || members+=("$index")
  done
  for ((index = 0; index < nodes; index++)); do ((members[index] != node)) || step_node=$index; done
  if ((nodes > 1)) && [[ ${given[distribution]:-${SLURM_DISTRIBUTION:-}} =~ ^(arbitrary|plane) ]]; then
    abort "--distribution=${BASH_REMATCH[1]} is not supported. Use block or cyclic."
  fi
  rank_width=$((tasks - 1)) && rank_width=${#rank_width}

  local most_tasks=$(((tasks + nodes - 1) / nodes))
  if [[ -z ${given[overcommit]} ]] && ((most_tasks * ${cpus_per_task:-1} > node_slots)); then
    fail "More processors requested than permitted: a node of this job has $node_cpus"
  fi

  count_gpus gpus_per_task "${given[gpus-per-task]:-$job_gpus_per_task}"
  [[ ${given[gres]} =~ $gres ]] && each=${BASH_REMATCH[2]} || each=${given[gpus-per-node]}
  count_gpus gpus "$each"
  count_gpus each "${given[gpus]}"
  [[ -z $each ]] || gpus=$(((each + nodes - 1) / nodes))
  [[ $gpus != 0 ]] || gpus_per_task=0
  list_ranks "${step_node:-0}"
  : "${gpus:=$((gpus_per_task ? gpus_per_task * ${#ranks[@]} : job_gpus))}"
  ((gpus <= node_gpus)) || fail "the step asks for more than the $node_gpus GPU(s) that a node of this job has"
  check_memory $((most_tasks * ${cpus_per_task:-1}))
}

# Sets $ranks to the tasks of the step's node $1.
list_ranks() {
  local each=$((tasks / nodes)) extra=$((tasks % nodes)) index
  ranks=()
  for ((index = 0; index < each + ($1 < extra); index++)); do
    if [[ ${given[distribution]:-${SLURM_DISTRIBUTION:-}} == cyclic* ]]; then
      ranks+=($((index * nodes + $1)))
    else
      ranks+=($(($1 * each + ($1 < extra ? $1 : extra) + index)))
    fi
  done
}

# Succeeds if other steps leave $cpus and $gpus free. Sets $devices to the GPUs that this one would get.
resources_are_free() {
  local each step_cpus used=0 taken=' ' list
  for each in "$run"/steps/*; do
    if kill -0 "${each##*/}" && read -r step_cpus list <"$each"; then used=$((used + step_cpus)) taken+="$list "; fi
  done 2>/dev/null
  devices=()
  for ((each = 0; each < node_gpus && ${#devices[@]} < gpus; each++)); do
    [[ -z $shares && $taken == *" $each "* ]] || devices+=("$each")
  done
  [[ -n $shares ]] || ((used + cpus <= node_slots && ${#devices[@]} == gpus))
}

lock() {
  set -C
  until { true >"$run/lock"; } 2>/dev/null; do sleep 0.02; done
  set +C
}

# Reserves CPUs and GPUs, and sets $step. As in Slurm, it waits for other steps to free them, unless it may overlap.
reserve_resources() {
  local cpus=$((${#ranks[@]} * ${cpus_per_task:-$job_cpus_per_task})) announced=''
  local shares=${given[overlap]}${SLURM_OVERLAP:-}${SLURM_STEP_ID:-}
  ((cpus <= node_slots)) || cpus=$node_slots
  while [[ -z $stopping ]]; do
    if resources_are_free; then
      lock
      if resources_are_free; then
        [[ -n $shares ]] || echo "$cpus ${devices[*]}" >"$run/steps/$$"
        step=0
        [[ ! -e $run/next ]] || read -r step <"$run/next"
        echo $((step + 1)) >"$run/next"
      fi
      rm "$run/lock"
      [[ -z $step ]] || return 0
    fi
    [[ -n $announced ]] || echo "srun: Job $SLURM_JOB_ID step creation temporarily disabled, retrying" >&2
    announced=yes
    sleep 0.2
  done
  exit 143
}

# Sets $limit to the seconds of --time, which are rounded up to minutes.
read_limit() {
  local form='^(([0-9]{1,5})-)?([0-9]{1,7})(:([0-9]{1,7}))?(:([0-9]{1,7}))?$' days first second third
  limit=0
  [[ ${given[time]} =~ $form ]] || return 0
  days=${BASH_REMATCH[2]} first=10#${BASH_REMATCH[3]} second=10#0${BASH_REMATCH[5]} third=${BASH_REMATCH[7]}
  if [[ -n $days$third ]]; then
    limit=$((10#0$days * 86400 + first * 3600 + second * 60 + 10#0$third))
  else
    limit=$((first * 60 + second))
  fi
  limit=$(((limit + 59) / 60 * 60))
}

signal_tasks() {
  local each
  for each in "${groups[@]}"; do kill "-$1" -- "-$each" 2>/dev/null; done
}

# Sends SIGTERM to the tasks only once, although the entrypoint signals both srun and the script's process group.
stop_tasks() {
  [[ -n $stopping ]] || signal_tasks TERM
  stopping=yes
}

# Enforces --kill-on-bad-exit and --time.
watch_tasks() {
  local each live=yes started=$SECONDS
  while [[ -n $live && -z $stopping ]]; do
    live=''
    for each in "${groups[@]}"; do
      if kill -0 "$each" 2>/dev/null; then
        live=yes
      elif ! wait "$each" 2>/dev/null && [[ ${given[kill-on-bad-exit]:-0} != 0 ]]; then
        stop_tasks
      fi
    done
    if ((limit && SECONDS - started >= limit)); then
      echo "srun: error: step $SLURM_JOB_ID.$step cancelled due to its time limit" >&2
      stop_tasks
    fi
    [[ -z $live ]] || sleep 0.1
  done
  [[ -z $stopping ]] || { wait_for_exit "$grace" "${groups[@]}" && signal_tasks KILL; }
}

# Runs this node's tasks, and sets $status to their highest exit status.
run_step() {
  local each highest=0
  groups=() stopping='' feeder=''
  trap 'rm -f "$run/steps/$$" "$run/$$".*' EXIT
  trap stop_tasks TERM
  for each in HUP INT QUIT ALRM USR1 USR2 URG CONT XCPU; do
    # shellcheck disable=SC2064
    trap "signal_tasks $each" "$each"
  done
  : >"$run/steps/$$"
  reserve_resources
  start_tasks
  [[ -z $stopping ]] || signal_tasks TERM
  read_limit
  [[ ${given[kill-on-bad-exit]:-0}$limit == 00 ]] || watch_tasks
  for each in "${groups[@]}"; do
    await "$each"
    ((status <= highest)) || highest=$status
  done
  [[ -z $feeder ]] || kill "$feeder" 2>/dev/null
  # A task's children may be writing a checkpoint, or its last lines.
  [[ -z $stopping${given[label]} ]] || wait_for_exit "$((${stopping:+1} + 0 ? grace : 2))" "${groups[@]/#/-}"
  status=$highest
  ((status == 0)) || echo "srun: error: a task on $name-${JOB_COMPLETION_INDEX:-0} exited with code $status" >&2
}
