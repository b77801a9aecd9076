# shellcheck shell=sh
# Records the Pod's place and start time, and prepares the script. The init container runs this in any POSIX shell.
set -eu
scripts=${0%/*}
env=${scripts%/*}/env
. "$scripts/settings.sh"
umask 022
index=${JOB_COMPLETION_INDEX:-0}

# Connects once to every other node of the job, waiting until each listens.
call_nodes() {
  # The Pod's own line of /etc/hosts has the full domain, which some builds of busybox need.
  domain=$(awk -v own="$name-$index." 'index($2, own) == 1 { print substr($2, length(own) + 1); exit }' /etc/hosts)
  for other in $(seq $((index + 1)) $((index + job_nodes - 1))); do
    tries=0
    until nc -w 5 "$name-$other.${domain:-$name}" "$port" -e true 2>/dev/null; do
      [ $((tries % 60)) -ne 10 ] || echo "Waiting for the node $name-$other, on port $port." >&2
      [ -z "$retries" ] || [ "$(date +%s)" -lt "$deadline" ] || return 0
      tries=$((tries + 1))
      sleep 1
    done
  done
}

# Waits until all nodes are up. The first node's first call finds a node, and its second releases it. A Pod that
# replaces a failed one would wait forever for nodes that have long started, so with retries the wait has a limit.
wait_for_nodes() {
  command -v nc >/dev/null || { echo "Without OpenSSH, a job on several nodes needs busybox's nc in init_image." >&2 && exit 1; }
  deadline=$(($(date +%s) + 600))
  if [ $((index % job_nodes)) -eq 0 ]; then
    sleep 2 # DNS remembers for a while that a name did not exist
    call_nodes
    call_nodes
  else
    for _ in found released; do nc ${retries:+-w 600} -l -p "$port" -e true || [ -n "$retries" ]; done
  fi
}

# The Pod's deadline counts from just before the kubelet made this folder, however long images and init containers took.
if [ ! -e "$env/pod.sh" ]; then
  started=$(($(date -r "$env" +%s) - 2))
  echo "pod_index=$index pod_started=$started" >"$env/pod.sh"
fi
echo "pod_address='${POD_IP:-}'" >>"$env/pod.sh"

# The copy that runs starts at its #! and has Unix line ends.
tail -c "+$((script_start + 1))" "$scripts/script" | sed "s/$(printf '\r')\$//" >"$env/script"
chmod 755 "$env/script"

# With OpenSSH, the entrypoint waits instead.
[ ! -e "${scripts%/*}/ssh/unusable" ] || [ -z "$repeat_without_ssh" ] || wait_for_nodes
