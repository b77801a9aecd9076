# shellcheck shell=bash
# Replaces Slurm's other commands, and those that would misbehave on several nodes. It is linked under each name.
source "$MUSTER_SLURM/scripts/common.sh" || exit

show_job() {
  local limit=UNLIMITED
  ((time_limit == 0)) ||
    printf -v limit '%d-%02d:%02d:00' $((time_limit / 86400)) $((time_limit / 3600 % 24)) $((time_limit / 60 % 60))
  echo "JobId=$SLURM_JOB_ID JobName=$SLURM_JOB_NAME"
  echo "   JobState=RUNNING Restarts=0 TimeLimit=${limit#0-} Partition=${SLURM_JOB_PARTITION:-}"
  echo "   NodeList=$SLURM_JOB_NODELIST"
  echo "   NumNodes=$job_nodes NumCPUs=$((job_nodes * node_cpus)) NumTasks=$job_tasks CPUs/Task=$job_cpus_per_task"
  echo "   Command=$MUSTER_SLURM/env/script"
  echo "   WorkDir=${chdir:-$SLURM_SUBMIT_DIR}"
}

case ${0##*/} in
  scontrol)
    while [[ ${1:-} == -* ]]; do shift; done
    case ${1,,}\ ${2,,} in
      'show hostn'* | 'show host')
        # The caller is about to connect to the first node, and a new Pod's DNS record takes a moment.
        if ((job_nodes > 1)) && [[ -n ${KUBERNETES_SERVICE_HOST:-} && ! -e $run/resolved ]]; then
          : >"$run/resolved"
          resolve_node 0 "$lookup_seconds"
        fi
        list_hosts "${3:-$SLURM_JOB_NODELIST}"
        printf '%s\n' "${hosts[@]}"
        ;;
      'show job'*) show_job ;;
      show\ *) echo "scontrol: no Slurm controller runs, so there is nothing to show" >&2 ;;
      *) fail "no Slurm controller runs, so only \"show\" works" ;;
    esac
    ;;
  scancel)
    [[ $* == "$SLURM_JOB_ID" || $* == "${SLURM_ARRAY_JOB_ID:-}_${SLURM_ARRAY_TASK_ID:-}" ]] ||
      fail "no Slurm controller runs, so only this job can be cancelled, by its id alone"
    read -r entrypoint <"$run/entrypoint" && kill -TERM "$entrypoint" && sleep "$grace"
    ;;
  sbatch | salloc)
    [[ -n $unchecked ]] || abort "No Slurm controller runs. Make each further job a separate run."
    fail "no Slurm controller runs"
    ;;
  sbcast) cp -p -- "${@: -2}" ;; # every node that has a task runs this line
  module | ml) echo "${0##*/}: the image has no modules, so its own software is used: ${0##*/} $*" >&2 ;;
  hostname)
    # The script itself runs on the first node, as far as it can tell.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then print_hostname "$node" "$@"; else print_hostname 0 "$@"; fi
    ;;
  mkdir)
    # Another node may have run this line of the script first.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then run_original mkdir "$@"; else run_original mkdir -p "$@"; fi
    ;;
  s[a-z]*) echo "${0##*/}: no Slurm controller runs, so there is nothing to report" >&2 ;;
  *)
    [[ -n $unchecked || $* == --version ]] ||
      abort "It cannot reach the other nodes. Use Kubeflow's MPI Operator, or set nodes = 1."
    eval "$restore"
    run_original exec "${0##*/}" "$@"
    ;;
esac
