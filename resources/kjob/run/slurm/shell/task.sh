# shellcheck shell=bash
# Starts one task of a step, with its variables, GPUs and streams.

passed_signals=(HUP INT QUIT ALRM USR1 USR2 URG CONT XCPU)

# Sets $ranks to the tasks of the step's node $1.
list_ranks() {
  local each=$((tasks / nodes)) extra=$((tasks % nodes)) index
  ranks=()
  for ((index = 0; index < each + ($1 < extra); index++)); do
    if [[ -n $cyclic ]]; then
      ranks+=($((index * nodes + $1)))
    else
      ranks+=($(($1 * each + ($1 < extra ? $1 : extra) + index)))
    fi
  done
}

# Reads this node's share of the step from $placement, and adds it to $variables.
describe_node() {
  local list
  read -r step_node list <<<"${placement[node]}"
  read -r -a devices <<<"$list"
  gpus=${#devices[@]}
  list_ranks "$step_node"
  set_host "$node"
  list=${ranks[*]}
  variables+=("SLURM_NODEID=$step_node" "SLURM_GTIDS=${list// /,}" {SLURMD_NODENAME,HOSTNAME}"=$host")
  [[ -z $cpus_per_task ]] || variables+=("SLURM_CPUS_ON_NODE=$((cpus_per_task * ${#ranks[@]}))")
  ((gpus == 0)) || variables+=("SLURM_GPUS_ON_NODE=$gpus")
}

# Creates the files of --output and --error for the tasks in the arguments.
open_task_files() {
  local each rank
  for each in "${given[output]}" "${given[error]}"; do
    [[ ${each:-all} == all ]] || for rank; do open_file "$each" "$rank"; done
  done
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

# Copies lines, with the task $1 before each.
label() {
  local line
  trap '' "${passed_signals[@]}" TERM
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

# Replaces this process with the local task $1. It labels its own output if $2 is set.
task() {
  local rank=${ranks[$1]} label_in_task=$2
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
  [[ -z $label_in_task ]] || exec > >(label "$rank") 2> >(label "$rank" >&2)
  if [[ -n ${given[chdir]} ]]; then
    cd -- "${given[chdir]}" || exit
    variables+=("PWD=$PWD")
  fi
  [[ ${command[0]} == */* || ! -x ${command[0]} ]] || type -P -- "${command[0]}" >/dev/null || command[0]=./${command[0]}
  launch "${#variables[@]}" "${variables[@]}" "${command[@]}"
}

# Executes a command in the user's environment. The arguments are a count, that many variables, and the command.
launch() {
  unset -v given variables command ranks members devices groups hosts placement candidates required relays inputs passed_signals
  eval "$restore"
  export "${@:2:$1}"
  shift "$(($1 + 1))"
  exec -- "$@"
}
