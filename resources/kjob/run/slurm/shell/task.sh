# shellcheck shell=bash
# Starts the tasks of a step on this node, each with its variables, GPUs and streams.

# These variables make an undetected MPI program fail, instead of running each task as a separate job of one rank.
# Open MPI prints the value in its error. It gets two variables, because a task may override one.
no_mpich=(PMI_FD=9999)
no_open_mpi=(OMPI_MCA_{pml,coll}"=mpi-needs-one-node-and-srun--mpi=pmix")

# Sets $variables to those that all tasks of this node share.
describe_step() {
  local each list=() rest=$((tasks % nodes)) per_node='' items IFS=,
  for each in "${members[@]:0:nodes}"; do set_host "$each" && list+=("$host"); done
  ((nodes < job_nodes)) || list=("$SLURM_JOB_NODELIST")
  ((rest == 0)) || per_node="$((tasks / nodes + 1))(x$rest),"
  per_node+="$((tasks / nodes))(x$((nodes - rest)))"
  per_node=${per_node//(x1)/}
  set_host 0
  variables=(
    "SLURM_LAUNCH_NODE_IPADDR=${SLURM_JOB_FIRST_NODE_IP:-$host}"
    {SLURM_STEP_ID,SLURM_STEPID}"=$step" {SLURM_NTASKS,SLURM_NPROCS,SLURM_STEP_NUM_TASKS}"=$tasks"
    {SLURM_NNODES,SLURM_STEP_NUM_NODES}"=$nodes" {SLURM_TASKS_PER_NODE,SLURM_STEP_TASKS_PER_NODE}"=$per_node"
    "SLURM_STEP_NODELIST=${list[*]}" "SLURM_NODEID=$step_node" "SLURM_GTIDS=${ranks[*]}"
  )
  set_host "$node"
  variables+=({SLURMD_NODENAME,HOSTNAME}"=$host")
  [[ -z $cpus_per_task ]] || variables+=("SLURM_CPUS_PER_TASK=$cpus_per_task")
  [[ -z $cpus_per_task ]] || variables+=("SLURM_CPUS_ON_NODE=$((cpus_per_task * ${#ranks[@]}))")
  [[ -z ${given[ntasks-per-node]} ]] || variables+=("SLURM_NTASKS_PER_NODE=${given[ntasks-per-node]}")
  ((gpus == 0)) || variables+=("SLURM_GPUS_ON_NODE=$gpus")
  read -r -a items <<<"${given[export]}"
  for each in "${items[@]}"; do [[ ! $each =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || variables+=("$each"); done
}

# Adds the GPUs of the local task $1 to $variables. They are left alone if it is to see all of the node's.
bind_gpus() {
  local binding=${given[gpu-bind]:-${SLURM_GPU_BIND:-}} own=("${devices[@]}") names map each IFS=,
  local sharing=${given[ntasks-per-gpu]:-${SLURM_NTASKS_PER_GPU:-}}
  [[ -n $binding || ! ${given[tres-bind]:-${SLURM_TRES_BIND:-}} =~ gres/gpu:([^+]*) ]] || binding=${BASH_REMATCH[1]}
  binding=${binding#verbose,}
  [[ -n $binding ]] || ((gpus_per_task == 0)) || binding=per_task:$gpus_per_task
  [[ -n $binding || -z $sharing ]] || binding=single:$sharing
  if ((gpus)) && [[ $binding =~ ^(per_task|single|map_gpu):([1-9][0-9]{0,5}|[0-9,]{1,999})$ ]]; then
    read -r -a map <<<"${BASH_REMATCH[2]}"
    each=$((10#0${map[0]} ? 10#0${map[0]} : 1))
    case $binding in
      per_task:*) own=("${devices[@]:$1 * each % gpus:each}") ;;
      single:*) own=("${devices[$1 / each % gpus]}") ;;
      map_gpu:*) own=("${devices[10#0${map[$1 % ${#map[@]}]} % gpus]}") ;;
    esac
  elif ((gpus)) && [[ $binding =~ ^mask_gpu:((0x)?[0-9a-fA-F]{1,8}(,(0x)?[0-9a-fA-F]{1,8})*)$ ]]; then
    read -r -a map <<<"${BASH_REMATCH[1]//0x/}"
    own=()
    for each in "${!devices[@]}"; do ((16#${map[$1 % ${#map[@]}]} >> each & 1)) && own+=("${devices[each]}"); done
  elif ((gpus)) && [[ $binding == @(map|mask)_gpu:* ]]; then
    abort "--gpu-bind=$binding is not supported. Write each task's GPU, with commas."
  fi
  ((gpus == 0)) || variables+=("SLURM_STEP_GPUS=${own[*]}")
  if [[ -n $visible ]] && ((${#own[@]} < node_gpus)); then
    read -r -a names <<<"$MUSTER_DEVICES"
    for each in "${!own[@]}"; do own[each]=${names[own[each]]:-${own[each]}}; done
    variables+=("$visible=${own[*]}")
  fi
}

label() {
  local line
  trap '' TERM INT HUP USR1 USR2
  while IFS= read -r line || [[ -n $line ]]; do printf '%*d: %s\n' "$rank_width" "$1" "$line"; done
}

# Sets $command to the line of a --multi-prog file that names the task $1.
choose_program() {
  local wanted line each offset span='^([0-9]{1,9})(-([0-9]{1,9}))?$'
  while read -r wanted line || [[ -n $wanted ]]; do
    offset=0
    [[ $wanted != '*' ]] || wanted=0-$tasks
    for each in ${wanted//,/ }; do
      [[ $each =~ $span ]] || break
      local low=$((10#${BASH_REMATCH[1]})) high=$((10#${BASH_REMATCH[3]:-${BASH_REMATCH[1]}}))
      if (($1 >= low && $1 <= high)); then
        line=${line//%t/$1}
        mapfile -t words < <(xargs printf '%s\n' <<<"${line//%o/$((offset + $1 - low))}")
        command=("${words[@]}" "${command[@]:1}")
        return
      fi
      offset=$((offset + high - low + 1))
    done
  done <"${command[0]}"
  fail "no program is given for task $1"
}

# Replaces this process with the local task $1.
task() {
  local rank=${ranks[$1]}
  variables+=("SLURM_PROCID=$rank" "SLURM_LOCALID=$1" "SLURM_TASK_PID=$BASHPID")
  bind_gpus "$1"
  [[ -z ${given[multi-prog]} ]] || choose_program "$rank"
  if [[ ${given[input]} =~ ^[0-9]+$ ]]; then
    [[ ${given[input]} == "$rank" ]] || exec </dev/null
  elif [[ ${given[input]:-all} != all ]]; then
    expand "${given[input]}" "$rank"
    exec <"$file" || exit
  fi
  [[ ${given[output]:-all} == all ]] || { expand "${given[output]}" "$rank" && exec >>"$file" 2>&1; } || exit
  [[ ${given[error]:-all} == all ]] || { expand "${given[error]}" "$rank" && exec 2>>"$file"; } || exit
  [[ -z ${given[label]} ]] || exec > >(label "$rank") 2> >(label "$rank" >&2)
  if [[ -n ${given[chdir]} ]]; then
    cd -- "${given[chdir]}" || exit
    variables+=("PWD=$PWD")
  fi
  [[ ${command[0]} == */* || ! -x ${command[0]} ]] || type -P -- "${command[0]}" >/dev/null || command[0]=./${command[0]}
  launch "${#variables[@]}" "${variables[@]}" "${command[@]}"
}

# Executes a command in the user's environment. The arguments are a count, that many variables, and the command.
launch() {
  unset -v given variables command ranks members devices groups hosts
  eval "$restore"
  export "${@:2:$1}"
  shift "$(($1 + 1))"
  exec -- "$@"
}

# Succeeds if the tasks could be MPI ranks. A launcher such as mpirun sets up MPI by itself.
may_use_mpi() {
  [[ ${given[mpi]:-${SLURM_MPI_TYPE:-}} != none && " $tools_of_several_nodes " != *" ${command[0]##*/} "* ]] && ((tasks > 1))
}

# Succeeds if --mpi, the script's modules, the program's libraries or a Python file's imports show that it uses MPI.
uses_mpi() {
  local each
  may_use_mpi && [[ -z ${given[multi-prog]} ]] || return
  [[ ${given[mpi]:-${SLURM_MPI_TYPE:-}} == pmi* || -n $loads_mpi ]] && ((job_nodes == 1)) && type -P mpirun >/dev/null && return
  each=$(type -P -- "${command[0]}") || each=${command[0]}
  [[ -f $each ]] && grep -qsaE 'libmpi(ch|fort|_[a-z0-9_]+)?\.so' -- "$each" && return
  for each in "${command[@]}"; do
    [[ $each == mpi4py ]] && return
    [[ $each == *.py && -f $each ]] && grep -qsE '^(from|import) mpi4py' -- "$each" && return
  done
  return 1
}

# Starts the tasks through the image's mpirun, because without Slurm's PMI they could not connect to each other.
start_ranks() {
  local advice="If the tasks need not communicate, write srun --mpi=none."
  ((job_nodes == 1)) || abort "On several nodes, srun cannot start an MPI program: the ranks could not connect to each other. Set nodes = 1. $advice"
  type -P mpirun >/dev/null || abort "srun needs mpirun on PATH to start an MPI program. $advice"
  {
    echo 'source "$MUSTER_SLURM/scripts/common.sh" && source "$MUSTER_SLURM/scripts/task.sh" || exit'
    declare -p given variables command ranks devices step step_node tasks gpus gpus_per_task rank_width
    # The image's mpirun may belong to another MPI than the program does.
    echo '[[ -z $OMPI_COMM_WORLD_RANK ]] || variables+=("${no_mpich[@]}")'
    echo '[[ -z $PMI_RANK ]] || variables+=("${no_open_mpi[@]}")'
    echo 'task "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$PMIX_RANK}}"'
  } >"$run/$$.rank"
  launch 2 "SLURM_TASKS_PER_NODE=$tasks" "SLURM_STEP_ID=$step" mpirun -n "$tasks" "$BASH" -p "$run/$$.rank" <&0 &
  groups+=($!)
}

# Starts this node's tasks, and sets $groups to their process groups.
start_tasks() {
  local index each pipes=()
  describe_step
  open_mode=${given[open-mode]:-$open_mode}
  for each in "${given[output]}" "${given[error]}"; do
    [[ ${each:-all} == all ]] || for index in "${ranks[@]}"; do open_file "$each" "$index"; done
  done
  # Other nodes write to the same file, if the script has sent the step's output to one.
  if ((job_nodes > 1)); then
    [[ ! -f /dev/fd/1 ]] || exec >>/dev/fd/1
    [[ ! -f /dev/fd/2 ]] || exec 2>>/dev/fd/2
  fi

  if { ((job_nodes == 1)) || [[ -z $unchecked ]]; } && uses_mpi; then
    set -m
    start_ranks
  else
    may_use_mpi && variables+=("${no_mpich[@]}" "${no_open_mpi[@]}")
    # Every task gets all of srun's input.
    if ((${#ranks[@]} > 1)) && [[ -f /dev/fd/0 ]]; then
      for index in "${!ranks[@]}"; do pipes+=(/dev/fd/0); done
    elif ((${#ranks[@]} > 1)) && [[ ! /dev/fd/0 -ef /dev/null ]]; then
      for index in "${!ranks[@]}"; do pipes+=("$run/$$.$index"); done
      mkfifo "${pipes[@]}" || exit
      (trap '' PIPE && exec tee "${pipes[@]:1}" >"${pipes[0]}" 2>/dev/null) <&0 &
      feeder=$!
    fi
    set -m
    for index in "${!ranks[@]}"; do
      if ((${#pipes[@]})); then task "$index" <"${pipes[index]}" & else task "$index" <&0 & fi
      groups+=($!)
    done
  fi
  set +m
}
