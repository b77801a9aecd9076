# shellcheck shell=bash
# Replaces Slurm's other commands, and those that need help on several nodes. It is linked under each name.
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

# Sets $text to $1 seconds as squeue writes a time: [[DAYS-]HOURS:]MINUTES:SECONDS.
format_duration() {
  printf -v text '%d-%02d:%02d:%02d' $(($1 / 86400)) $(($1 / 3600 % 24)) $(($1 / 60 % 60)) $(($1 % 60))
  (($1 >= 86400)) || text=${text#0-} text=${text#00:} text=${text#0}
}

# Prints this job for `squeue --noheader --jobs=ID --format=FORMAT`. Fails for any other arguments.
print_queue() {
  local job='' rest='' bare='' line='' text now field="^([^%]*)%(\\.?)([0-9]{0,3})([$squeue_fields])(.*)$"
  while (($#)); do
    case $1 in
      -h | --noheader) bare=yes ;;
      -j | --job | --jobs) job=$2 && shift ;;
      -o | --format) rest=$2 && shift ;;
      --job=* | --jobs=*) job=${1#*=} ;;
      --format=*) rest=${1#*=} ;;
      *) return 1 ;;
    esac
    shift
  done
  [[ -n $bare && -n $rest && $job == "$SLURM_JOB_ID" ]] || return
  printf -v now '%(%s)T' -1
  while [[ $rest =~ $field ]]; do
    text=UNLIMITED
    case ${BASH_REMATCH[4]} in
      A) text=$SLURM_JOB_ID ;;
      D) text=$job_nodes ;;
      e) text=NONE && { ((time_limit == 0)) || printf -v text '%(%FT%T)T' "$SLURM_JOB_END_TIME"; } ;;
      j) text=$SLURM_JOB_NAME ;;
      L) ((time_limit == 0)) || format_duration $((SLURM_JOB_END_TIME > now ? SLURM_JOB_END_TIME - now : 0)) ;;
      l) ((time_limit == 0)) || format_duration "$time_limit" ;;
      M) format_duration $((now - SLURM_JOB_START_TIME)) ;;
      N) text=$SLURM_JOB_NODELIST ;;
      S) printf -v text '%(%FT%T)T' "$SLURM_JOB_START_TIME" ;;
      T) text=RUNNING ;;
    esac
    [[ -z ${BASH_REMATCH[3]} ]] || text=${text:0:10#${BASH_REMATCH[3]}}
    [[ -n ${BASH_REMATCH[2]} ]] && printf -v text '%*s' "$((10#0${BASH_REMATCH[3]}))" "$text" ||
      printf -v text '%-*s' "$((10#0${BASH_REMATCH[3]}))" "$text"
    line+=${BASH_REMATCH[1]}$text rest=${BASH_REMATCH[5]}
  done
  [[ $rest != *%* ]] && printf '%s\n' "$line$rest"
}

# Sets $member to the node that a destination such as `user@host` names, by its name or address.
find_destination() {
  local word=${1#*@} address
  find_node "$word" && return
  [[ $word == [0-9]*.* ]] && for ((member = 0; member < job_nodes; member++)); do
    [[ -s $run/nodes/$member ]] && read -r address _ <"$run/nodes/$member" && [[ $address == "$word" ]] && return
  done
  return 1
}

# Copies the file $1 to the path $2 on every node. Each copy is renamed into place, since nodes may share the folder.
broadcast_file() {
  local each copy script context copies=() failed=0
  [[ -f $1 ]] || fail "cannot read $1"
  [[ $2 != */ ]] || set -- "$1" "$2${1##*/}"
  copy='cat >"$1.$3" && chmod "$2" "$1.$3" && mv -f "$1.$3" "$1"'
  context=$(print_context)
  for ((each = 0; each < job_nodes; each++)); do
    printf -v script '%q ' "$BASH" -p -c "$copy" sbcast "$2" "$(stat -L -c %a -- "$1")" "sbcast-$each"
    run_remote "$each" "$context$script" <"$1" &
    copies+=($!)
  done
  for each in "${copies[@]}"; do wait "$each" || failed=1; done
  return "$failed"
}

[[ -z $has_ssh ]] || source "$MUSTER_SLURM/scripts/remote.sh"
case ${0##*/} in
  scontrol)
    while [[ ${1:-} == -* ]]; do shift; done
    case ${1,,}\ ${2,,} in
      'show hostn'* | 'show host')
        list_hosts "${3:-$SLURM_JOB_NODELIST}"
        printf '%s\n' "${hosts[@]}"
        ;;
      'show hostl'*) list_hosts "${3:-}" && (IFS=, && echo "${hosts[*]}") ;;
      'show job'*) show_job ;;
      show\ *) echo "scontrol: no Slurm controller runs, so there is nothing to show" >&2 ;;
      *) fail "no Slurm controller runs, so only \"show\" works" ;;
    esac
    ;;
  scancel)
    [[ $* == "$SLURM_JOB_ID" || $* == "${SLURM_ARRAY_JOB_ID:-}_${SLURM_ARRAY_TASK_ID:-}" ]] ||
      fail "no Slurm controller runs, so only this job can be cancelled, by its id alone"
    if [[ -n $has_ssh ]] && ((node > 0)); then
      call_node 0 stop_job "The job cancelled itself." </dev/null
    else
      stop_job "The job cancelled itself."
    fi && sleep "$grace"
    ;;
  sbatch | salloc)
    [[ -n $unchecked ]] || abort "No Slurm controller runs. Make each further job a separate run."
    fail "no Slurm controller runs"
    ;;
  sbcast) if [[ -n $has_ssh ]]; then broadcast_file "${@: -2}"; else cp -p -- "${@: -2}"; fi ;;
  ssh)
    # Only ssh knows which of its arguments is the destination. With -G it prints that, and connects to nothing.
    while read -r setting destination && [[ $setting != hostname ]]; do :; done < <(
      exec_openssh ssh -G -F /dev/null "$@" </dev/null 2>/dev/null
    )
    ! find_destination "$destination" || exec_ssh "$member" "$@"
    eval "$restore"
    run_original exec ssh "$@"
    ;;
  scp) exec_openssh scp -S "$run/bin/ssh" "$@" ;;
  muster-rsh)
    # mpirun starts its daemons with this. They get the script's environment, as they would from srun.
    while [[ $1 == -* ]]; do shift; done
    find_destination "$1" || fail "\"$1\" is not a node of this job"
    run_remote "$member" "$(print_context && printf '%q ' "$BASH" -p -c "${*:2}")"
    ;;
  module | ml) echo "${0##*/}: the image has no modules, so its own software is used: ${0##*/} $*" >&2 ;;
  hostname)
    # The script itself runs on the first node, as far as it can tell.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then run_original exec hostname "$@"; else print_hostname 0 "$@"; fi
    ;;
  mkdir)
    # Another node may have run this line of the script first.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then run_original mkdir "$@"; else run_original mkdir -p "$@"; fi
    ;;
  tee)
    # Another node may already have written the step's output to this file.
    if [[ -n ${SLURM_STEP_ID:-} ]]; then run_original exec tee "$@"; else run_original exec tee -a "$@"; fi
    ;;
  s[a-z]*) [[ ${0##*/} == squeue ]] && print_queue "$@" || echo "${0##*/}: no Slurm controller runs, so there is nothing to report" >&2 ;;
  *)
    explain_missing_ssh
    [[ -n $unchecked || $* == --version ]] || abort "It cannot reach the other nodes. $why_no_ssh"
    eval "$restore"
    run_original exec "${0##*/}" "$@"
    ;;
esac
