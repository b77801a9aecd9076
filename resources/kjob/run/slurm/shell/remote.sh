# shellcheck shell=bash
# Runs commands on the job's other nodes, through OpenSSH. nodes.sh has set up the keys and the configuration.
private=$MUSTER_SLURM/ssh/private

# Replaces this process with OpenSSH's program $1. The other arguments are the program's.
exec_openssh() {
  local library_path preload ssh_folder
  source "$private/client.sh"
  # The script's own libraries, such as conda's OpenSSL, may not suit the image's OpenSSH.
  LD_LIBRARY_PATH=$library_path LD_PRELOAD=$preload exec "$ssh_folder/$1" "${@:2}"
}

# Replaces this process with ssh, set up to reach node $1. The other arguments are ssh's.
exec_ssh() {
  local address login
  source "$private/client.sh"
  # Use the address that the first node has found: a DNS server may still remember that the name did not exist.
  [[ ! -s $run/nodes/$1 ]] || read -r address _ <"$run/nodes/$1"
  set_host "$1"
  exec_openssh ssh -F "$private/ssh_config" -o "User=$login" -o "HostName=${address:-$host.$name}" "${@:2}"
}

# Replaces this process with one that runs the Bash script $2 on node $1, with this process's streams. The script goes
# in variables, where other users cannot see its secrets as they could in arguments. Linux limits the size of each.
exec_remote() {
  local index
  for ((index = 0; index * 30000 < ${#2}; index++)); do export "MUSTER_SCRIPT_$index=${2:index * 30000:30000}"; done
  exec_ssh "$1" -T -o 'SendEnv=MUSTER_SCRIPT_*' node muster-script
}

# Runs the Bash script $2 on node $1, and exits with its status. ssh makes its streams non-blocking, which would fail
# the writes of other processes that share them, so it gets pipes of its own.
run_remote() {
  set -o pipefail
  { exec_remote "$@" 2>&1 >&4 4>&- | cat >&2 4>&-; } 4>&1 | cat
  exit
}

# Calls the function of node-calls.sh in the other arguments on node $1.
call_node() {
  local script
  printf -v script '%q ' "${@:2}"
  (exec_remote "$1" 'source "$MUSTER_SLURM/scripts/common.sh" && source "$MUSTER_SLURM/scripts/node-calls.sh" && '"$script")
}

# Prints the start of a script that gives another node this process's environment, folder, umask and limits, as srun
# does. It ends with an `exec` that lacks its command. A variable that still has the container's own value is left
# out, so each node keeps its own, such as the ids of its GPUs.
print_context() {
  local each key others=() limit='\((.*, )?-([cdflmnstuv])\) ([0-9]+|unlimited)$'
  local -A initial
  echo 'MUSTER_ENV=$(type -P env)'
  printf 'cd -- %q 2>/dev/null || { echo %q >&2; cd /tmp; }\n' "$PWD" "srun: error: another node has no folder $PWD, so it uses /tmp"
  umask -p
  while read -r each; do
    [[ ! $each =~ $limit ]] || echo "ulimit -S -${BASH_REMATCH[2]} ${BASH_REMATCH[3]} 2>/dev/null"
  done < <(LC_ALL=C && ulimit -Sa)
  while IFS= read -r -d '' each; do initial[${each%%=*}]=$each; done <"$private/environment"
  while IFS= read -r -d '' each; do
    key=${each%%=*}
    [[ -n $key ]] || continue
    if [[ ! $key =~ ^[A-Za-z_][A-Za-z0-9_]*$ || $key =~ ^(BASHOPTS|SHELLOPTS|E?UID|PPID|BASH_VERSINFO)$ ]]; then
      others+=("$each") # exported functions, and whatever else Bash cannot export
    elif [[ ${initial[$key]} != "$each" && $key != PWD ]]; then
      printf 'export %q\n' "$each"
    fi
    initial[$key]=''
  done <"/proc/$$/environ"
  for key in "${!initial[@]}"; do [[ -z ${initial[$key]} ]] || printf 'unset -v %q 2>/dev/null\n' "$key"; done
  printf 'exec "$MUSTER_ENV" '
  printf '%q ' -- "${others[@]}"
}
