# shellcheck shell=bash
# Assigns a step's tasks to nodes, and reserves their CPUs and GPUs. srun has put its options in $given.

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

# Sets $listed to the nodes of this job that the option $1 names. Each number is also its index in the array.
list_nodes() {
  local each member names=${given[$1]}
  listed=()
  [[ $names != */* ]] || names=$(<"$names") || exit
  list_hosts "$names"
  for each in "${hosts[@]}"; do
    if find_node "$each"; then
      listed[member]=$member
    elif [[ $1 == nodelist ]]; then
      fail "\"$each\" is not a node of this job"
    fi
  done
}

# Sets $nodes from --nodes, which may be empty. Of a range or a list, such as `1,2-8:2`, it takes the most that the job has.
count_nodes() {
  local each low high stride most=${#candidates[@]}
  nodes=''
  for each in ${given[nodes]//,/ }; do
    IFS=-: read -r low high stride <<<"$each"
    count low "$low" && count high "${high:-$low}" && count stride "${stride:-1}"
    ((low && stride)) || fail '"0" is not a count'
    ((high <= most)) || high=$((low > most ? low : most))
    high=$((high - (high - low) % stride))
    [[ -n $nodes ]] && ((high > most || (high < nodes && nodes <= most))) || nodes=$high
  done
}

# Sets $tasks, $nodes, the tasks' CPUs and GPUs, and the nodes that the step must have ($required) or may have ($candidates).
assign_tasks() {
  local per_node first each index listed gres='(^|,)(gpu[^,]*|none|NONE)'
  read_tres
  count tasks "${given[ntasks]}"
  count per_node "${given[ntasks-per-node]}"
  count first "${given[relative]:-0}"
  count cpus_per_task "${given[cpus-per-task]:-${SRUN_CPUS_PER_TASK:-}}"
  [[ $tasks != 0 && $per_node != 0 && $cpus_per_task != 0 ]] || fail '"0" is not a count'

  candidates=()
  for ((index = first; index < job_nodes; index++)); do candidates[index]=$index; done
  list_nodes exclude
  for each in "${listed[@]}"; do unset -v 'candidates[each]'; done
  list_nodes nodelist
  required=("${listed[@]}")
  count_nodes
  count_gpus each "${given[gpus]}"
  count index "${given[ntasks-per-gpu]}"
  [[ -n $tasks ]] || ((each * index == 0)) || tasks=$((each * index))

  if [[ -z $tasks ]]; then
    [[ -n $per_node ]] && tasks=$((per_node * ${nodes:-${#candidates[@]}})) || count tasks "${SLURM_NTASKS:-}"
    if [[ -n $nodes && -z $per_node && -n ${SLURM_NTASKS_PER_NODE:-} ]]; then
      count per_node "$SLURM_NTASKS_PER_NODE"
      tasks=$((per_node * nodes))
    fi
    # With its own --cpus-per-task and no count of tasks, a step fills its nodes.
    [[ -n $tasks || -z ${given[cpus-per-task]} ]] || ((cpus_per_task > node_cpus)) ||
      tasks=$((node_cpus / cpus_per_task * ${nodes:-${#candidates[@]}}))
    : "${tasks:=${nodes:-$job_tasks}}"
  fi
  if [[ -z $nodes ]]; then
    nodes=${#candidates[@]}
    [[ -z $per_node ]] || ((nodes * per_node < tasks)) || nodes=$(((tasks + per_node - 1) / per_node))
  fi
  ((nodes <= tasks)) || nodes=$tasks
  # A list that is longer than the step is a choice of nodes.
  ((${#required[@]} <= nodes)) || candidates=("${required[@]}") required=()
  ((nodes > 0 && nodes <= ${#candidates[@]})) || fail "the step asks for more than the job's $job_nodes node(s)"
  if ((nodes > 1)) && [[ ${given[distribution]:-${SLURM_DISTRIBUTION:-}} =~ ^(arbitrary|plane) ]]; then
    abort "--distribution=${BASH_REMATCH[1]} is not supported. Use block or cyclic."
  fi
  cyclic=''
  [[ ${given[distribution]:-${SLURM_DISTRIBUTION:-}} != cyclic* ]] || cyclic=yes
  rank_width=$((tasks - 1)) && rank_width=${#rank_width}

  most_tasks=$(((tasks + nodes - 1) / nodes))
  if [[ -z ${given[overcommit]} ]] && ((most_tasks * ${cpus_per_task:-1} > node_slots)); then
    fail "More processors requested than permitted: a node of this job has $node_cpus"
  fi

  count_gpus gpus_per_task "${given[gpus-per-task]:-$job_gpus_per_task}"
  [[ ${given[gres]} =~ $gres ]] && each=${BASH_REMATCH[2]} || each=${given[gpus-per-node]}
  count_gpus gpus "$each"
  count_gpus each "${given[gpus]}"
  [[ -z $each ]] || gpus=$(((each + nodes - 1) / nodes))
  [[ $gpus != 0 ]] || gpus_per_task=0
  gpus_follow_tasks=''
  [[ -n $gpus ]] || ((gpus_per_task == 0)) || gpus_follow_tasks=yes
  : "${gpus:=$((gpus_per_task ? gpus_per_task * most_tasks : job_gpus))}"
  ((gpus <= node_gpus)) || fail "the step asks for more than the $node_gpus GPU(s) that a node of this job has"
  check_memory $((most_tasks * ${cpus_per_task:-1}))
}

# Sets $cpus to what $1 tasks of the step reserve on a node.
count_cpus() {
  cpus=$(($1 * ${cpus_per_task:-$job_cpus_per_task}))
  ((cpus <= node_slots)) || cpus=$node_slots
}

# Adds the node $1 to $chosen, with the GPUs that the step would get there, if other steps leave enough free.
choose_node() {
  local each devices=()
  for ((each = 0; each < node_gpus && ${#devices[@]} < gpus; each++)); do
    [[ ${taken[$1]} == *" $each "* ]] || devices+=("$each")
  done
  ((used[$1] + cpus <= node_slots && ${#devices[@]} == gpus)) && chosen[$1]=${devices[*]}
}

# Sets $chosen, whose indexes are the step's nodes. As in Slurm, idle nodes come first. Fails if too few have room.
choose_nodes() {
  local each member cpus list is_busy used=() taken=()
  [[ -n $shares ]] || for each in "$run"/steps/*; do
    kill -0 "${each##*/}" || continue
    while read -r member cpus list; do used[member]=$((used[member] + cpus)) taken[member]+=" $list "; done <"$each"
  done 2>/dev/null
  count_cpus "$most_tasks"
  chosen=()
  for member in "${required[@]}"; do choose_node "$member" || return; done
  for is_busy in 0 1; do
    for member in "${candidates[@]}"; do
      ((${#chosen[@]} < nodes)) || return 0
      (((used[member] > 0) != is_busy)) || choose_node "$member"
    done
  done
  ((${#chosen[@]} == nodes))
}

# Sets $members to the step's nodes, and $placement, which has for each its index in the step and its GPUs.
# Prints what the step reserves on each.
place_tasks() {
  local index count cpus devices
  members=("${!chosen[@]}") placement=()
  for index in "${!members[@]}"; do
    count=$((tasks / nodes + (index < tasks % nodes)))
    count_cpus "$count"
    # shellcheck disable=SC2206
    devices=(${chosen[members[index]]})
    [[ -z $gpus_follow_tasks ]] || devices=("${devices[@]:0:count * gpus_per_task}")
    placement[members[index]]="$index ${devices[*]}"
    [[ -n $shares ]] || echo "${members[index]} $cpus ${devices[*]}"
  done
}

lock() {
  set -C
  until { true >"$run/lock"; } 2>/dev/null; do sleep 0.02; done
  set +C
}

# Reserves CPUs and GPUs, and sets $step. As in Slurm, it waits for other steps to free them, unless it may overlap.
reserve_resources() {
  local chosen announced='' shares=${given[overlap]}${given[external-launcher]}${SLURM_OVERLAP:-}${SLURM_STEP_ID:-}
  while [[ -z $stopping ]]; do
    if choose_nodes; then
      lock
      if choose_nodes; then
        place_tasks >"$run/steps/$$"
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
