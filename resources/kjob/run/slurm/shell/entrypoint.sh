# shellcheck shell=bash
# Runs once on each node, as slurmd would: sets the job's variables, starts the script, and passes on signals.
MUSTER_SLURM=$(cd "${0%/*}/.." && pwd) || exit
set -a
source "$MUSTER_SLURM/scripts/job.env" && source "$MUSTER_SLURM/env/pod.env" || exit
set +a
export MUSTER_SLURM TMPDIR=${TMPDIR:-/tmp}
source "$MUSTER_SLURM/scripts/common.sh" || exit

if ((node > 0)) && [[ -z $on_every_node ]]; then
  echo "The script has no srun, so only the first node runs it." >&2
  exit 0
fi

# Exports variables, both in this shell and for the user's script.
export_to_script() {
  export "${@?}"
  MUSTER_EXPORTED+=$'\n'$(declare -p "${@%%=*}")
}

set_variables() {
  local index=${JOB_COMPLETION_INDEX:-0} indexes
  set_host 0
  export_to_script SLURM_JOB_ID=$first_id
  if [[ -n $array ]]; then
    read -r -a indexes <<<"$array"
    export_to_script SLURM_JOB_ID=$((first_id + index)) SLURM_ARRAY_TASK_ID=${indexes[index]}
  fi
  export_to_script SLURM_JOB_NODELIST=${SLURM_JOB_NODELIST:-$host}
  export_to_script SLURM_JOBID=$SLURM_JOB_ID SLURM_NODELIST=$SLURM_JOB_NODELIST SLURMD_NODENAME=$host HOSTNAME=$host
  export_to_script SLURM_SUBMIT_DIR=$PWD SLURM_SUBMIT_HOST=$host SLURM_CLUSTER_NAME=kubernetes ENVIRONMENT=BATCH
  export_to_script SLURM_JOB_USER=${USER_ID:-${USER:-$UID}} SLURM_JOB_UID=$UID SLURM_JOB_GID=${GROUPS[0]}
  export_to_script USER=${USER:-$SLURM_JOB_USER}
  [[ -z $visible ]] || export_to_script {"$visible",MUSTER_DEVICES}"=${!visible:-$SLURM_JOB_GPUS}"

  # Open MPI refuses root, which is usual in a Pod, and would bind all Pods on one machine to the same cores.
  export_to_script OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export_to_script OMPI_MCA_hwloc_base_binding_policy=${OMPI_MCA_hwloc_base_binding_policy:-none}
  export_to_script PRTE_MCA_hwloc_default_binding_policy=${PRTE_MCA_hwloc_default_binding_policy:-none}
}

# Fails if this node is not what the directives ask for.
check_node() {
  local option value listed
  local -A given
  source "$MUSTER_SLURM/scripts/container.sh"
  while IFS='=' read -r option value; do [[ -z $option ]] || given[$option]=${value:-yes}; done <<<"$job_container"
  check_container || fail "$container_error"
  [[ -n $gpu_models ]] && listed=$(nvidia-smi -L 2>/dev/null) || return 0
  [[ ${listed^^} =~ [\ -](${gpu_models// /|})[^0-9] ]] ||
    fail "The job asks for the GPU $gpu_models, but this node has ${listed%% (UUID*}. Give that type's labels in node_labels."
}

# Descriptors 7 to 9 become the script's streams. What it prints also reaches the container's log.
open_streams() {
  copiers=()
  expand "${input:-none}"
  exec 7<"$file" || exit
  if [[ -n $output ]]; then
    open_file "$output"
    exec 8> >(trap '' TERM INT && exec tee -a -- "$file")
    copiers+=($!)
  else
    exec 8>&1
  fi
  if [[ -n $error ]]; then
    open_file "$error"
    exec 9> >(trap '' TERM INT && exec tee -a -- "$file" >&2 8>&-)
    copiers+=($!)
  elif [[ -n $output ]]; then
    exec 9>&8
  else
    exec 9>&2
  fi
}

list_steps() {
  local each
  steps=()
  for each in "$run"/steps/*; do [[ ! -e $each ]] || steps+=("${each##*/}"); done
}

# Sends the signal $1 to each running srun, which passes it on to its tasks.
signal_steps() {
  list_steps
  ((${#steps[@]} == 0)) || kill "-$1" "${steps[@]}" 2>/dev/null
}

# Sends SIGTERM to every process, as Slurm does at the time limit.
stop() {
  stopping=yes
  signal_steps TERM
  kill -TERM -- "-$script" 2>/dev/null
}

# Sends the signal of --signal shortly before the time limit.
signal_before_deadline() {
  local now
  while kill -0 "$script" 2>/dev/null; do
    printf -v now '%(%s)T' -1
    if ((now >= SLURM_JOB_END_TIME - signal_lead)); then
      if [[ -n $signal_to_script ]]; then kill "-$signal" "$script"; else signal_steps "$signal"; fi
      return
    fi
    sleep 1
  done
}

# Installs the replacements for Slurm's commands. bin/ comes first on PATH. spare/ comes last, so the image's own win.
# With -p, bash inherits neither BASH_ENV nor functions from the script.
install_tools() {
  local each
  for each in srun tools; do
    printf '#!%s -p\nexport MUSTER_SLURM=%q\nsource "$MUSTER_SLURM/scripts/%s.sh"\n' "$BASH" "$MUSTER_SLURM" "$each" \
      >"$run/bin/$each" || return
  done
  ((job_nodes == 1)) || tools+=" $tools_of_several_nodes"
  for each in $tools; do ln -s tools "$run/bin/$each" || return; done
  for each in module ml; do ln -s ../bin/tools "$run/spare/$each" || return; done
  chmod 755 "$run"/bin/{srun,tools}
}

start_script() {
  echo "$BASHPID" >"$run/script"
  eval "$restore"
  export MUSTER_BASH_ENV=${BASH_ENV:-} BASH_ENV=$MUSTER_SLURM/scripts/prologue.sh SLURM_TASK_PID=$BASHPID
  export PATH=$MUSTER_SLURM/env/run/bin:$PATH:$MUSTER_SLURM/env/run/spare
  read -r -n 200 MUSTER_MARK <"$MUSTER_SLURM/env/script"
  # sh would not read the prologue, which gives all nodes the same $RANDOM.
  [[ $MUSTER_MARK != '#!/bin/sh' ]] || ((SLURM_JOB_NUM_NODES == 1)) || MUSTER_MARK=''
  [[ $MUSTER_MARK != '#!'* ]] || exec "$MUSTER_SLURM/env/script"
  exec "$BASH" "$MUSTER_SLURM/env/script"
}

rm -rf "$run" && mkdir -p "$run"/{steps,bin,spare} && echo $$ >"$run/entrypoint" && install_tools || exit
set_variables
[[ -z $chdir ]] || { cd -- "$chdir" && export_to_script "PWD=$PWD"; } || exit
check_node
open_streams

stopping=''
set -m
start_script <&7 >&8 2>&9 7<&- 8>&- 9>&- &
script=$!
set +m
trap stop TERM INT
trap 'kill -HUP $script' HUP
trap 'kill -USR1 $script' USR1
trap 'kill -USR2 $script' USR2
[[ -z $signal ]] || signal_before_deadline >/dev/null 2>&1 8>&- 9>&- &
await "$script"

# The container exits with this shell. First wait for any process that writes a checkpoint, then for the tee processes.
if [[ -n $stopping ]]; then
  list_steps
  wait_for_exit "$grace" "-$script" "${steps[@]}"
fi
[[ ! -e $run/status ]] || read -r status <"$run/status"
[[ -z $stopping ]] || ((status)) || status=143
signal_steps TERM
exec 8>&- 9>&-
wait_for_exit 10 "${copiers[@]}"
exit "$status"
