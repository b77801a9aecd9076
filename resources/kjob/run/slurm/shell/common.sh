# shellcheck shell=bash
# Functions and variables shared by the entrypoint, srun and the other commands. Needs bash 4.2 and $MUSTER_SLURM.
# Our variables may shadow the user's, so run `eval "$restore"` before starting any of the user's programs.
MUSTER_EXPORTED=$(export -p)
export -n MUSTER_EXPORTED
set +aeuxfC +o pipefail
source "$MUSTER_SLURM/scripts/settings.sh" || exit
run=$MUSTER_SLURM/env/run
TMPDIR=$MUSTER_SLURM/env # for here-strings, under a read-only root
node=0
((job_nodes == 1)) || node=${JOB_COMPLETION_INDEX:-0}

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

# Fails the whole job. Most scripts continue after a failed command, so use this where that would export_to_script a wrong result.
abort() {
  echo "${0##*/}: error: $1 The job was terminated." >&2
  exit_script 1
}

# Sets $host to the name of node $1. A job with one node uses a name that needs no DNS.
set_host() {
  if ((job_nodes == 1)); then host=$name-${JOB_COMPLETION_INDEX:-0}; else host=$name-$1.$name; fi
}

# Sets $hosts to the names in the list $1.
list_hosts() {
  local range='^(.*)\[([0-9]{1,9})-([0-9]{1,9})\](.*)$' index
  hosts=()
  if [[ $1 =~ $range ]]; then
    for ((index = 10#${BASH_REMATCH[2]}; index <= 10#${BASH_REMATCH[3]}; index++)); do
      hosts+=("${BASH_REMATCH[1]}$index${BASH_REMATCH[4]}")
    done
  else
    IFS=$', \n' read -r -d '' -a hosts <<<"$1"
  fi
}

# Sets $address to the IP address of node $1, waiting up to $2 seconds for its DNS record.
resolve_node() {
  local deadline=$((SECONDS + $2))
  set_host "$1"
  until read -r address _ < <(getent hosts "$host"); do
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
    run_original hostname "$@"
  else
    # The cluster may have to start a machine for that Pod first.
    resolve_node "$wanted" 1800 || abort "The address of $host was not found. The image needs getent, and that node's Pod must have started."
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
      j) number=$SLURM_JOB_ID ;;
      J) number=$SLURM_JOB_ID value=${step:+.$step} ;;
      n) number=${step_node:-0} ;;
      t) number=${2:-0} ;;
      N) set_host "$((${step:+1} + 0 ? node : 0))" && value=${host%%.*} ;;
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

# Expands the pattern and creates the file. A file that other nodes share is truncated only with --open-mode=truncate.
open_file() {
  local per_node_symbol='%[0-9]*[ntN]'
  expand "$@"
  [[ $file != ?*/* ]] || mkdir -p -- "${file%/*}" || exit
  if [[ $open_mode != [aA]* ]] && { ((job_nodes == 1)) || [[ -n $step && $1 =~ $per_node_symbol ]]; }; then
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

step='' step_node=''
