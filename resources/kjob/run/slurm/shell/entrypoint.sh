# shellcheck shell=bash
# Runs once on each node, as slurmd would: sets the job's variables, starts the script, and passes on signals.
MUSTER_SLURM=$(cd "${0%/*}/.." && pwd) || exit
set -a
source "$MUSTER_SLURM/scripts/job.env" || exit
set +a
if [[ -z ${TMPDIR:-} ]]; then
  TMPDIR=/tmp
  [[ -w /tmp ]] || { TMPDIR=$MUSTER_SLURM/env/tmp && mkdir -p "$TMPDIR"; } || exit
fi
export MUSTER_SLURM TMPDIR
source "$MUSTER_SLURM/scripts/common.sh" || exit

# Exports variables, both in this shell and for the user's script.
export_to_script() {
  export "${@?}"
  MUSTER_EXPORTED+=$'\n'$(declare -p "${@%%=*}")
}

set_variables() {
  local element=$((pod_index / job_nodes)) indexes all_nodes=() each
  export_to_script SLURM_JOB_ID=$((first_id + element))
  if [[ -n $array ]]; then
    read -r -a indexes <<<"$array"
    export_to_script SLURM_ARRAY_TASK_ID=${indexes[element]}
  fi
  for ((each = 0; each < job_nodes; each++)); do all_nodes+=("$each"); done
  join_hosts "${all_nodes[@]}"
  set_host 0
  export_to_script SLURM_JOBID=$SLURM_JOB_ID {SLURM_JOB_NODELIST,SLURM_NODELIST}"=$node_list"
  export_to_script SLURM_SUBMIT_DIR=$PWD SLURM_SUBMIT_HOST=$host SLURM_CLUSTER_NAME=kubernetes ENVIRONMENT=BATCH
  ((job_nodes == 1)) || export_to_script SLURM_JOB_FIRST_NODE=$host.$name
  [[ -z $has_ssh ]] || set_host "$node"
  export_to_script SLURMD_NODENAME=$host HOSTNAME=$host
  export_to_script SLURM_JOB_USER=${USER_ID:-${USER:-$UID}} SLURM_JOB_UID=$UID SLURM_JOB_GID=${GROUPS[0]}
  export_to_script USER=${USER:-$SLURM_JOB_USER} "PATH=$run/bin:$PATH:$run/spare"
  PATH=${PATH#"$run/bin:"}
  [[ -z $visible ]] || export_to_script {"$visible",MUSTER_DEVICES}"=${!visible:-$SLURM_JOB_GPUS}"

  # Open MPI refuses root, which is usual in a Pod, and would bind all Pods on one machine to the same cores.
  export_to_script OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export_default OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
}

# Exports each NAME=VALUE whose name the container has not set.
export_default() {
  local each key
  for each; do
    key=${each%%=*}
    [[ -n ${!key:-} ]] || export_to_script "$each"
  done
}

# Lets glibc find the other nodes by their host names, whatever the cluster's domain is.
search_job_domain() {
  local key domains own='(^| )([^ .]+\.svc\.[^ ]+)'
  [[ ! -r /etc/resolv.conf ]] || while read -r key domains; do
    [[ $key != search || ! $domains =~ $own ]] || export_default "LOCALDOMAIN=$name.${BASH_REMATCH[2]} $domains"
  done </etc/resolv.conf
}

# Sets the variables that need all nodes to be up. On several nodes, the time limit starts now.
set_start_variables() {
  local now=$pod_started end address=$pod_address
  if [[ -n $first_node_ip ]]; then
    # In an array of single nodes, kjob's first node is the first element's.
    if ((job_nodes == 1 ? pod_index : node)) && ! first_pod=$((job_nodes == 1 ? 0 : first_pod)) resolve_node 0 "$lookup_seconds"; then
      echo "The first node has no address after $lookup_seconds seconds. Continuing without it." >&2
      address=''
    fi
    export_to_script "SLURM_JOB_FIRST_NODE_IP=$address"
  fi
  ((job_nodes == 1)) || printf -v now '%(%s)T' -1
  export_to_script "SLURM_JOB_START_TIME=$now"
  end=$((now + time_limit < pod_started + pod_deadline ? now + time_limit : pod_started + pod_deadline))
  ((time_limit == 0)) || export_to_script "SLURM_JOB_END_TIME=$end"
}

# Fails if this node is not what the directives ask for.
check_node() {
  local option value
  local -A given
  source "$MUSTER_SLURM/scripts/container.sh"
  while IFS='=' read -r option value; do [[ -z $option ]] || given[$option]=${value:-yes}; done <<<"$job_container"
  check_container || fail "$container_error"
  check_gpu_model
}

# Without OpenSSH, exits unless this node is to run the script.
check_without_ssh() {
  local each refusal=$needs_ssh
  for each in $unexported_names; do
    [[ $MUSTER_EXPORTED != *" $each="* ]] || refusal="The script gives $each a different value on each node."
  done
  if [[ -n $refusal ]]; then
    explain_missing_ssh
    fail "No task was started, because the script needs OpenSSH to run on $job_nodes nodes. $refusal $why_no_ssh"
  elif [[ -n $on_every_node ]]; then
    : >"$run/$random"
  elif ((node > 0)); then
    echo "The script has no srun, so only the first node runs it." >&2
    exit 0
  fi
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

# Sends SIGTERM to every process, as Slurm does at the time limit, and SIGKILL after the grace period.
stop() {
  [[ -z $stopping ]] || return 0
  stopping=yes
  [[ -n $script ]] || return 0
  signal_steps TERM
  kill -TERM -- "-$script" 2>/dev/null
  (sleep "$grace" && kill -KILL -- "-$script") >/dev/null 2>&1 8>&- 9>&- &
}

# Waits until $1 seconds before the time limit. Fails if the script has exited by then.
wait_for_deadline() {
  local now
  while sleep 1 && kill -0 "$script"; do
    printf -v now '%(%s)T' -1
    ((now < SLURM_JOB_END_TIME - $1)) || return 0
  done
  return 1
}

# Sends the signal of --signal shortly before the time limit. On several nodes it also enforces the limit, since the
# Pod's deadline allows for the wait for the other nodes.
watch_deadline() {
  if [[ -n $signal ]] && wait_for_deadline "$signal_lead"; then
    if [[ -n $signal_to_script ]]; then kill "-$signal" "$script"; else signal_steps "$signal"; fi
  fi
  ((job_nodes == 1)) || ! wait_for_deadline 0 || stop_job "The job reached its time limit of $((time_limit / 60)) minute(s)."
}

# Installs the replacements for Slurm's commands. bin/ comes first on PATH. spare/ comes last, so the image's own win.
# With -p, bash inherits neither BASH_ENV nor functions from the script.
install_tools() {
  local each
  for each in srun tools; do
    printf '#!%s -p\nexport MUSTER_SLURM=%q\nsource "$MUSTER_SLURM/scripts/%s.sh"\n' "$BASH" "$MUSTER_SLURM" "$each" \
      >"$run/bin/$each" || return
  done
  if [[ -n $has_ssh ]]; then
    tools+=" ssh scp muster-rsh"
  elif ((job_nodes > 1)); then
    tools+=" $mpi_launchers ${on_every_node:+hostname mkdir tee}"
  fi
  for each in $tools; do ln -s tools "$run/bin/$each" || return; done
  for each in module ml; do ln -s ../bin/tools "$run/spare/$each" || return; done
  chmod 755 "$run"/bin/{srun,tools}
}

# shellcheck disable=SC2120
start_script() {
  echo "$BASHPID" >"$run/script"
  eval "set -- $script_arguments"
  eval "$restore"
  export MUSTER_BASH_ENV=${BASH_ENV:-} BASH_ENV=$MUSTER_SLURM/scripts/prologue.sh SLURM_TASK_PID=$BASHPID
  read -r -n 200 MUSTER_MARK <"$MUSTER_SLURM/env/script"
  # sh would not read the prologue, which may have to give all nodes the same $RANDOM.
  [[ $MUSTER_MARK != '#!/bin/sh' ]] || ((SLURM_JOB_NUM_NODES == 1)) || MUSTER_MARK=''
  [[ $MUSTER_MARK != '#!'* ]] || exec "$MUSTER_SLURM/env/script" "$@"
  exec "$BASH" "$MUSTER_SLURM/env/script" "$@"
}

# Reports why the job was stopped, and releases the other nodes.
finish() {
  status=$?
  trap '' TERM INT
  if [[ -e $run/cause ]]; then
    echo "slurmstepd: error: $(<"$run/cause")" >&2
    [[ ! -f /dev/termination-log ]] || cat "$run/cause" >/dev/termination-log
  fi
  [[ -z $has_ssh ]] || release_nodes
  exit "$status"
}

stopping='' script=''
rm -rf "$run" && mkdir -p "$run"/{steps,tasks,nodes,bin,spare} && echo $$ >"$run/entrypoint" && install_tools || exit
trap stop TERM INT
set_variables
((job_nodes == 1)) || search_job_domain
if [[ -n $has_ssh ]]; then
  source "$MUSTER_SLURM/scripts/nodes.sh"
  describe_mpi
  export_default "${mpi_variables[@]}"
  start_sshd
  [[ -z $stopping ]] || exit 143
  ((node == 0)) || serve_first_node
  trap finish EXIT
  attach_nodes
else
  ((job_nodes == 1)) || check_without_ssh
  trap finish EXIT
fi
set_start_variables
[[ -z $chdir ]] || { cd -- "$chdir" && export_to_script "PWD=$PWD"; } || exit
check_node
open_streams
[[ -z $stopping ]] || exit 143

set -m
start_script <&7 >&8 2>&9 7<&- 8>&- 9>&- &
script=$!
set +m
trap 'kill -HUP $script' HUP
trap 'kill -USR1 $script' USR1
trap 'kill -USR2 $script' USR2
[[ -z $stopping ]] || { stopping='' && stop; }
((time_limit == 0)) || watch_deadline >/dev/null 2>&1 8>&- 9>&- &
await "$script"

# The container exits with this shell. First wait for any process that writes a checkpoint, then for the tee processes.
if [[ -n $stopping ]]; then
  signal_steps 0
  wait_for_exit "$grace" "-$script" "${steps[@]}"
fi
[[ ! -e $run/status ]] || read -r status <"$run/status"
[[ -z $stopping ]] || ((status)) || status=143
signal_steps TERM
exec 8>&- 9>&-
wait_for_exit 10 "${copiers[@]}"
exit "$status"
