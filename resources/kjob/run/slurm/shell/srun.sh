# shellcheck shell=bash
# Replaces srun: reads its options, and runs the step.
source "$MUSTER_SLURM/scripts/common.sh" || exit
source "$MUSTER_SLURM/scripts/container.sh"
source "$MUSTER_SLURM/scripts/step.sh"
source "$MUSTER_SLURM/scripts/launch.sh"

unset -v given
declare -A given

# Sets $option and $takes for `-X`, `--NAME` or a prefix of one name.
match_option() {
  local each found=()
  set -f
  for each in $srun_options; do
    if [[ $1 != --* ]]; then
      [[ $each != "${1#-}":* ]] || found=("$each")
    elif [[ ${each#*:} == "${1#--}":* ]]; then
      found=("$each")
      break
    elif [[ ${each#*:} == "${1#--}"* ]]; then
      found+=("$each")
    fi
  done
  set +f
  ((${#found[@]} < 2)) || fail "option $1 is ambiguous"
  ((${#found[@]})) || abort "$1 is not an option of srun, or belongs to a plugin that is not supported. Remove it."
  IFS=: read -r _ option takes <<<"${found[0]}"
}

while [[ ${1:-} == -?* ]]; do
  word=$1
  shift
  [[ $word != -- ]] || break
  if [[ $word == --* ]]; then
    match_option "${word%%=*}"
    [[ $word == *=* ]] && value=${word#*=} takes='' || value=''
  else
    match_option "${word:0:2}"
    value=${word:2}
    if [[ -z $takes && -n $value ]]; then
      set -- "-$value" "$@"
      value=''
    fi
    [[ -z $value ]] || takes=''
  fi
  if [[ $takes == = ]]; then
    (($#)) || fail "$word needs a value"
    value=$1
    shift
  fi
  [[ $option != tasks-per-node ]] || option=ntasks-per-node
  [[ $option != container-mounts ]] || value=${given[$option]:+${given[$option]},}$value
  given[$option]=${value:-yes}
done

if [[ -n ${given[help]}${given[usage]}${given[version]} ]]; then
  echo "srun: muster's replacement, which starts tasks in the job's Pods"
  exit
fi
(($#)) || fail "no command given"
[[ -z ${given[het-group]} && " $* " != *" : -"* ]] || abort "A heterogeneous step is not supported."
for option in prolog epilog task-prolog task-epilog; do
  word=${option^^} && word=SLURM_${word//-/_}
  [[ ${given[$option]:-${!word:-none}} == none ]] || abort "--$option is not supported. Call it from the task's own script."
done
for option in async bb bbf gid no-allocate nodefile test-only uid; do
  [[ -z ${given[$option]} ]] || abort "--$option is not supported. Remove it."
done
[[ ${given[jobid]:-$SLURM_JOB_ID} == "$SLURM_JOB_ID" ]] || abort "--jobid names another job, which cannot be reached."
: "${given[output]:=${SRUN_OUTPUT:-}}" "${given[error]:=${SRUN_ERROR:-}}" "${given[input]:=${SRUN_INPUT:-}}"
read_container_variables
check_container || abort "$container_error"
given[chdir]=${given[container-workdir]:-${given[chdir]}}
command=("$@")
assign_tasks

# Without OpenSSH, `srun hostname` still works: every node's name and address can be found from this one.
if [[ -z $has_ssh && ${1##*/} == hostname && -z ${given[output]} ]] && ((job_nodes > 1)); then
  read -r entrypoint <"$run/entrypoint"
  shares=yes
  choose_nodes && place_tasks
  for index in "${!members[@]}"; do
    [[ ! /dev/fd/1 -ef /proc/$entrypoint/fd/8 || -z $on_every_node ]] || ((members[index] == node)) || continue
    list_ranks "$index"
    for rank in "${ranks[@]}"; do
      [[ -z ${given[label]} ]] || printf '%*d: ' "$rank_width" "$rank"
      print_hostname "${members[index]}" "${@:2}" || exit
    done
  done
  exit 0
fi

run_step
# If every node runs the script, only the first runs the commands after the step.
[[ -z $on_every_node || -n $unchecked${SLURM_STEP_ID:-} ]] || ((node == 0)) || exit_script "$status"
exit "$status"
