# shellcheck shell=bash
# Stands in for Slurm's other commands, and for those that would mislead on several nodes. It goes by many names.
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
        # The caller is about to meet there, and a new Pod's record takes a moment.
        if ((job_nodes > 1)) && [[ -n ${KUBERNETES_SERVICE_HOST:-} && ! -e $run/looked ]]; then
          : >"$run/looked"
          look_up 0 "$lookup_seconds"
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
    [[ -n $unchecked ]] || abort "No Slurm controller runs. Make each further job a run of its own."
    fail "no Slurm controller runs"
    ;;
  sbcast) cp -p -- "${@: -2}" ;; # every node that has a task runs this line
  module | ml) echo "${0##*/}: the image has no modules, so its own software is used: ${0##*/} $*" >&2 ;;
  hostname)
    # The script itself runs on the first node, as far as it can tell.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then host_of "$node" "$@"; else host_of 0 "$@"; fi
    ;;
  mkdir)
    # Another node may have run this line of the script first.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then original mkdir "$@"; else original mkdir -p "$@"; fi
    ;;
  s[a-z]*) echo "${0##*/}: no Slurm controller runs, so there is nothing to report" >&2 ;;
  *)
    [[ -n $unchecked || $* == --version ]] ||
      abort "It cannot reach the other nodes. Use Kubeflow's MPI Operator, or set nodes = 1."
    eval "$restore"
    original exec "${0##*/}" "$@"
    ;;
esac
