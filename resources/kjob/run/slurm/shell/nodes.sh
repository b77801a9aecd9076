# shellcheck shell=bash
# Joins the Pods of a job through OpenSSH. Each runs sshd, and the first keeps a connection open to each of the others.
source "$MUSTER_SLURM/scripts/remote.sh"
source "$MUSTER_SLURM/scripts/mpi.sh"

configure_ssh() {
  local login=slurm-login ssh_folder library_path=${LD_LIBRARY_PATH:-} preload=${LD_PRELOAD:-}
  id "$login" >/dev/null 2>&1 || login=$(id -un) # the template has its own /etc/passwd
  ssh_folder=$(type -P ssh) && ssh_folder=${ssh_folder%/*}
  rm -rf "$private" && mkdir -m 700 "$private" || exit
  declare -p login ssh_folder library_path preload >"$private/client.sh"
  # OpenSSH refuses a private key that others can read, as they can a Secret's files.
  (umask 077 && cat "$MUSTER_SLURM/key/host" >"$private/host" && cat "$MUSTER_SLURM/key/client" >"$private/client") || exit
  (eval "$restore" && exec cat /proc/self/environ) >"$private/environment"
  printf '%s\n' "Port $port" "IdentityFile $private/client" "IdentitiesOnly yes" "BatchMode yes" "LogLevel ERROR" \
    "HostKeyAlias job" "UserKnownHostsFile $MUSTER_SLURM/key/known_hosts" "GlobalKnownHostsFile /dev/null" \
    "StrictHostKeyChecking yes" "CheckHostIP no" "KexAlgorithms ecdh-sha2-nistp256" \
    "ConnectTimeout 60" "ServerAliveInterval 30" "ServerAliveCountMax 10" >"$private/ssh_config"
  printf '%s\n' "Port $port" "ListenAddress $pod_address" "HostKey $private/host" "PidFile none" "LogLevel ERROR" \
    "AuthenticationMethods publickey" "AuthorizedKeysFile $MUSTER_SLURM/key/authorized_keys" "StrictModes no" \
    "AllowUsers $login" "PermitRootLogin yes" "UseDNS no" "MaxStartups 1000" \
    "ClientAliveInterval 30" "ClientAliveCountMax 10" "AcceptEnv MUSTER_SCRIPT_*" "Subsystem sftp sftp-server" \
    "ForceCommand exec $BASH -p $MUSTER_SLURM/scripts/login.sh" >"$private/sshd_config"
}

# Starts sshd, and sets $server to its process id. Fails unless this node can log in to itself.
start_sshd() {
  local sshd problem missing='directory: (/[^[:space:]]*)' deadline=$((SECONDS + 60))
  configure_ssh
  sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin:/sbin type -P sshd)
  if ((UID == 0)); then
    # sshd confines connections to an empty folder, which only root may write to. A container starts without it.
    problem=$("$sshd" -t -f "$private/sshd_config" 2>&1)
    [[ ! $problem =~ $missing ]] || mkdir -p "${BASH_REMATCH[1]}"
    [[ ! -d /run/sshd ]] || chmod 755 /run/sshd
  fi
  set -m
  "$sshd" -D -e -f "$private/sshd_config" </dev/null >"$run/sshd.log" 2>&1 &
  server=$!
  set +m
  echo "$server" >"$run/sshd"
  echo "$pod_address $pod_started" >"$run/nodes/$node"
  until problem=$(call_node "$node" true </dev/null 2>&1); do
    [[ $problem == *refused* ]] && kill -0 "$server" 2>/dev/null && ((SECONDS < deadline)) ||
      fail "OpenSSH does not work in this Pod. $problem $(<"$run/sshd.log")"
    sleep 0.1
  done
}

# Succeeds once the Pod of node $1 has existed and has been gone for two minutes. An array continues without a Pod
# that has failed, so the other nodes of its element would otherwise wait forever.
has_failed() {
  if resolve_node "$1" 0; then last_seen=$SECONDS; else address=''; fi
  [[ -n $array && -z $retries && -n ${last_seen:-} ]] && ((SECONDS - last_seen > 120))
}

# Connects to node $1 once it is up, and stops the job if the connection is lost. $run/nodes/$1 gets the node's address
# and start time.
attach_node() {
  local address report last_seen='' announced=$((SECONDS - 45))
  until has_failed "$1"; do
    if [[ -n $address ]] || ! type -P getent >/dev/null; then
      echo "$address" >"$run/nodes/$1"
      exec 4< <(call_node "$1" hold_node $((first_pod + $1)) <>"$run/idle" 2>"$run/nodes/$1.log")
      if read -r -u 4 report; then
        [[ $report =~ ^[0-9]+$ ]] || { stop_job "$host: ${report#*error: }" && return; }
        echo "${address:-$host.$name} $report" >"$run/nodes/$1"
        read -r -u 4 _
        [[ -e $run/finished ]] || stop_job "The Pod of the node $host was stopped or lost."
        return
      fi
    fi
    if ((SECONDS - announced >= 60)); then
      echo "Waiting for the node $host. $(cat "$run/nodes/$1.log" 2>/dev/null)" >&2
      announced=$SECONDS
    fi
    sleep 1
  done
  stop_job "The Pod of the node $host failed before the job started."
}

# Waits until all nodes are up. Lowers $pod_started to the earliest of their start times.
attach_nodes() {
  local each started
  mkfifo "$run/idle" || exit
  for ((each = 1; each < job_nodes; each++)); do attach_node "$each" & done
  for ((each = 1; each < job_nodes; each++)); do
    until [[ -e $run/nodes/$each ]] && read -r _ started <"$run/nodes/$each" && [[ -n $started ]]; do
      [[ -z $stopping ]] || return
      sleep 0.1
    done
    ((started >= pod_started)) || pod_started=$started
  done
}

# Makes the other nodes exit. They succeed, so that the job's failure and log are the first node's alone, unless they
# must start again with it: for a retry, or after Kueue has preempted the job.
release_nodes() {
  local each calls=() theirs=0
  [[ -z $retries && (-z $stopping || -e $run/cause) ]] || theirs=$((status ? 143 : 0))
  : >"$run/finished"
  for ((each = 1; each < job_nodes; each++)); do
    [[ -s $run/nodes/$each ]] || continue
    call_node "$each" release_node "$theirs" </dev/null >/dev/null 2>&1 &
    calls+=($!)
  done
  wait_for_exit 20 "${calls[@]}"
}

# Tells the first node that this Pod is being stopped, by closing its connection. That node then stops the job.
leave_job() {
  local holder
  [[ -e $run/holder ]] || exit 143
  stopping=yes
  signal_steps TERM
  read -r holder <"$run/holder" && kill "$holder" 2>/dev/null
}

# Runs what the first node sends until it releases this one, and exits.
serve_first_node() {
  local last_seen=''
  trap leave_job TERM INT
  set_host 0
  echo "The first node, $host, runs the script and has the job's log." >&2
  while [[ -n $array && ! -e $run/holder ]] && sleep 1; do
    ((SECONDS < 10)) || ! has_failed 0 || fail "The Pod of the node $host failed before the job started."
  done
  await "$server"
  status=1
  [[ ! -e $run/status ]] || read -r status <"$run/status"
  [[ -z $stopping ]] || exit 143
  # A failed Pod makes the Job delete the others, so let the first node fail first and keep its log.
  if ((status)); then sleep 5 & else sleep 0.2 & fi
  wait $!
  exit "$status"
}
