# shellcheck shell=bash
# Functions and variables shared by the entrypoint, srun and the other commands. Needs bash 4.2 and $MUSTER_SLURM.
# Our variables may shadow the user's, so run `eval "$restore"` before starting any of the user's programs.
MUSTER_EXPORTED=$(export -p)
export -n MUSTER_EXPORTED
set +aeuxfC +o pipefail
source "$MUSTER_SLURM/scripts/settings.sh" && source "$MUSTER_SLURM/env/pod.sh" || exit
run=$MUSTER_SLURM/env/run
TMPDIR=$MUSTER_SLURM/env # for here-strings, under a read-only root

# The nodes of a job, or of an array's element, are consecutive Pods.
node=$((pod_index % job_nodes))
first_pod=$((pod_index - node))

# With OpenSSH, the first node runs the script and starts tasks on the others. Without it, every node may have to run the script.
has_ssh='' on_every_node=''
if [[ -e $MUSTER_SLURM/ssh/usable ]]; then has_ssh=yes; else on_every_node=$repeat_without_ssh; fi

# Restores the user's environment. It is not a function, because `declare` in a function sets local variables.
restore='eval "$MUSTER_EXPORTED" 2>/dev/null'

fail() {
  echo "${0##*/}: error: $1" >&2
  exit 1
}

# Terminates the user's script on this node with the status $1, before it runs another command.
exit_script() {
  local script
  echo "$1" >"$run/status"
  read -r script <"$run/script" && kill -KILL "$script" 2>/dev/null
  exit "$1"
}

# Fails the whole job. Most scripts continue after a failed command, so use this where that would give a wrong result.
abort() {
  echo "${0##*/}: error: $1 The job was terminated." >&2
  exit_script 1
}

# Sets $why_no_ssh to the reason that this job cannot use OpenSSH, and the fix.
explain_missing_ssh() {
  why_no_ssh="The image needs OpenSSH."
  [[ ! -r $MUSTER_SLURM/ssh/unusable ]] || why_no_ssh=$(<"$MUSTER_SLURM/ssh/unusable")
}

# Sets $host to the name of node $1.
set_host() {
  host=$name-$((first_pod + $1))
}

# Sets $member to the number of the node whose name is $1. Fails if the job has no such node.
find_node() {
  [[ ${1%%.*} =~ ^"$name"-([0-9]{1,9})$ ]] || return
  member=$((10#${BASH_REMATCH[1]} - first_pod))
  ((member >= 0 && member < job_nodes))
}

# Sets $node_list to the names of the nodes in the arguments. Linux cannot start a program that has a variable of
# 128 KiB, so a long list is written with ranges.
join_hosts() {
  local each start=$1 last=$1 IFS=, names=()
  if (($# * (${#name} + 10) <= 100000)); then
    for each; do names+=("$name-$((first_pod + each))"); done
    node_list=${names[*]}
    return
  fi
  for each in "${@:2}" -1; do
    ((each == last + 1)) || { names+=("$((first_pod + start))-$((first_pod + last))") && start=$each; }
    last=$each
  done
  node_list="$name-[${names[*]}]"
}

# Sets $hosts to the names in the list $1, such as `a,b` or `a-[0-3,7]`.
list_hosts() {
  local rest=$1 item='^[, '$'\n'']*([^][, '$'\n'']+)(\[([-0-9,]+)\]([^, '$'\n'']*))?' prefix suffix spans span low index
  hosts=()
  if [[ $1 != *[[]* ]]; then
    IFS=$', \n' read -r -d '' -a hosts <<<"$1"
    return 0
  fi
  while [[ $rest =~ $item ]]; do
    rest=${rest:${#BASH_REMATCH[0]}} prefix=${BASH_REMATCH[1]} spans=${BASH_REMATCH[3]} suffix=${BASH_REMATCH[4]}
    [[ -n $spans ]] || hosts+=("$prefix")
    for span in ${spans//,/ }; do
      low=${span%%-*}
      for ((index = 10#0$low; index <= 10#0${span##*-}; index++)); do printf -v 'hosts[${#hosts[@]}]' '%s%0*d%s' "$prefix" "${#low}" "$index" "$suffix"; done
    done
  done
}

# Sets $address to the IP address of node $1, waiting up to $2 seconds for its DNS record.
resolve_node() {
  local deadline=$((SECONDS + $2))
  set_host "$1"
  until read -r address _ < <(getent hosts "$host.$name"); do
    ((SECONDS < deadline)) && type -P getent >/dev/null || return
    sleep 1
  done
}

# Runs the image's own program $1, bypassing our replacement for it.
run_original() {
  PATH=${PATH//"$MUSTER_SLURM/env/run/bin:"/} "$@"
}

# Prints what `hostname` would on node $1, given the other arguments.
print_hostname() {
  local wanted=$1
  shift
  if [[ " $* " != *" -"[iI]" "* && $* != *ip-address* ]]; then
    set_host "$wanted"
    echo "$host"
  elif ((wanted == node)); then
    if [[ -n $pod_address ]]; then echo "$pod_address"; else run_original hostname "$@"; fi
  else
    resolve_node "$wanted" 300 || abort "The address of $host was not found. The image needs getent, and that node's Pod must be running."
    echo "$address"
  fi
}

# Sets $file to the file name pattern $1 with its % symbols replaced, for the task $2. A backslash disables them all.
expand() {
  local rest=$1 symbol='^([^%]*)%([0-9]{0,9})(.)(.*)$' width value number host
  file=
  if [[ ${rest,,} == none ]]; then
    file=/dev/null
    return
  elif [[ $rest == *\\* ]]; then
    file=${rest//\\/}
    return
  fi
  while [[ $rest =~ $symbol ]]; do
    file+=${BASH_REMATCH[1]} width=${BASH_REMATCH[2]} rest=${BASH_REMATCH[4]} value='' number=''
    case ${BASH_REMATCH[3]} in
      %) value=% ;;
      A) number=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ;;
      a) number=${SLURM_ARRAY_TASK_ID:-4294967294} ;;
      b) number=$((${SLURM_ARRAY_TASK_ID:-4294967294} % 10)) ;;
      j | S) number=$SLURM_JOB_ID ;;
      r) number=0 ;;
      J) number=$SLURM_JOB_ID value=${step:+.$step} ;;
      n) number=${step_node:-0} ;;
      t) number=${2:-0} ;;
      N) set_host "$((${step:+1} + 0 ? node : 0))" && value=$host ;;
      s) [[ -n $step ]] && number=$step || value="batch" ;;
      u) value=$SLURM_JOB_USER ;;
      x) value=$SLURM_JOB_NAME ;;
      *) value=%$width${BASH_REMATCH[3]} ;;
    esac
    width=$((10#0$width))
    [[ -z $number ]] || printf -v value '%0*d%s' "$((width > 10 ? 10 : width))" "$number" "$value"
    file+=$value
  done
  file+=$rest
}

# Succeeds if the file name pattern $1 gives each task or node a file of its own.
differs_by_node() {
  local symbol='%[0-9]*[ntN]'
  [[ $1 != *\\* && ${1//%%/} =~ $symbol ]]
}

# Expands the pattern and creates the file. If every node runs the script, a file that they share is truncated only
# with --open-mode=truncate.
open_file() {
  expand "$@"
  [[ $file != ?*/* ]] || mkdir -p -- "${file%/*}" || exit
  if [[ $open_mode != [aA]* ]] && { [[ -z $on_every_node ]] || { [[ -n $step ]] && differs_by_node "$1"; }; }; then
    : >"$file"
  elif [[ $open_mode == [tT]* ]] && ((node == 0)); then
    : >"$file"
  else
    : >>"$file"
  fi || exit
}

# Waits for the child $1, even if signals interrupt the wait, and sets $status.
await() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" 2>/dev/null; done
  wait "$1" 2>/dev/null
  status=$?
}

# Waits up to $1 seconds for the processes in the other arguments to exit. A negative id is a process group.
wait_for_exit() {
  local deadline=$((SECONDS + $1)) each
  for each in "${@:2}"; do
    while kill -0 -- "$each" 2>/dev/null && ((SECONDS <= deadline)); do sleep 0.05; done
  done
}

# Sends the signal $1 to each step that has registered on this node, which passes it on to its tasks.
signal_steps() {
  local each
  steps=()
  for each in "$run"/steps/*; do [[ ! -e $each ]] || steps+=("${each##*/}"); done
  ((${#steps[@]} == 0)) || kill "-$1" "${steps[@]}" 2>/dev/null
}

# Makes this node's entrypoint stop the job, and report the cause $1.
stop_job() {
  local entrypoint
  [[ -e $run/cause ]] || echo "$1" >"$run/cause"
  read -r entrypoint <"$run/entrypoint" && kill -TERM "$entrypoint"
}

# Fails if the job asks for a GPU model that this node does not have.
check_gpu_model() {
  local listed
  [[ -n $gpu_models ]] && listed=$(nvidia-smi -L 2>/dev/null) || return 0
  [[ ${listed^^} =~ [\ -](${gpu_models// /|})[^0-9] ]] ||
    fail "The job asks for the GPU $gpu_models, but this node has ${listed%% (UUID*}. Give that type's labels in node_labels."
}

step='' step_node=''
