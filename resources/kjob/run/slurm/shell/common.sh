# shellcheck shell=bash
# What the entrypoint, srun and the other tools share. It needs bash 4.2, and $MUSTER_SLURM.
# The variables of these scripts may hide the user's of the same names, so `restore` precedes each program of theirs.
MUSTER_EXPORTED=$(export -p)
export -n MUSTER_EXPORTED
set +aeuxfC +o pipefail
source "$MUSTER_SLURM/scripts/settings.sh" || exit
run=$MUSTER_SLURM/env/run
TMPDIR=$MUSTER_SLURM/env # for here-strings, under a read-only root
node=0
((job_nodes == 1)) || node=${JOB_COMPLETION_INDEX:-0}

# For `eval`, since `declare` in a function of its own would set that function's variables.
restore='eval "$MUSTER_EXPORTED" 2>/dev/null'

fail() {
  echo "${0##*/}: error: $1" >&2
  exit 1
}

# Ends the script on this node, with the status $1, before it runs another command.
end_script() {
  local script
  echo "$1" >"$run/status"
  read -r script <"$run/script" && kill -KILL "$script" 2>/dev/null
  exit "$1"
}

# For what would leave a wrong result if the script went on, as most do after a failed command.
abort() {
  echo "${0##*/}: error: $1 The job is ended." >&2
  end_script 1
}

# Sets $host to the name of node $1. A lone node goes by a name that needs no DNS.
name_node() {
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

# Sets $address to that of node $1, waiting up to $2 seconds for its record.
look_up() {
  local deadline=$((SECONDS + $2))
  name_node "$1"
  until read -r address _ < <(getent hosts "$host"); do
    ((SECONDS < deadline)) && type -P getent >/dev/null || return
    sleep 1
  done
}

# Runs the image's own program of the name $1.
original() {
  PATH=${PATH//"$MUSTER_SLURM/env/run/bin:"/} "$@"
}

# Prints what `hostname` would on node $1, given the other arguments.
host_of() {
  local wanted=$1
  shift
  if [[ " $* " != *" -"[iI]" "* && $* != *ip-address* ]]; then
    name_node "$wanted"
    echo "$host"
  elif ((wanted == node)); then
    original hostname "$@"
  else
    # The cluster may have to start a machine for that Pod first.
    look_up "$wanted" 1800 || abort "The address of $host was not found. That takes getent, and a Pod that has started."
    echo "$address"
  fi
}

# Sets $file to the pattern $1 with its symbols replaced, for the task $2. A backslash turns them all off.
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
      n) number=${place:-0} ;;
      t) number=${2:-0} ;;
      N) name_node "$((${step:+1} + 0 ? node : 0))" && value=${host%%.*} ;;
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

# The same, and makes the file ready for appending. One that other nodes may have written is emptied only on request.
open_file() {
  local lone='%[0-9]*[ntN]'
  expand "$@"
  [[ $file != ?*/* ]] || mkdir -p -- "${file%/*}" || exit
  if [[ $open_mode != [aA]* ]] && { ((job_nodes == 1)) || [[ -n $step && $1 =~ $lone ]]; }; then
    : >"$file"
  elif [[ $open_mode == [tT]* ]] && ((node == 0)); then
    : >"$file"
  else
    : >>"$file"
  fi || exit
}

# Waits for the child $1, whatever signals come, and sets $status.
await() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" 2>/dev/null; done
  wait "$1" 2>/dev/null
  status=$?
}

# Waits up to $1 seconds for the other arguments, each a process or a negative group, to end.
linger() {
  local deadline=$((SECONDS + $1)) each
  for each in "${@:2}"; do
    while kill -0 -- "$each" 2>/dev/null && ((SECONDS <= deadline)); do sleep 0.05; done
  done
}

step='' place=''
