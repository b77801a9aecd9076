# shellcheck shell=sh
# Records the job's start time and prepares its script. The init container runs this in any POSIX shell.
set -eu
scripts=${0%/*}
env=${scripts%/*}/env
. "$scripts/settings.sh"
umask 022

first_node_address() {
  if [ "${JOB_COMPLETION_INDEX:-0}" -eq 0 ]; then
    printf %s "${POD_IP:-}"
    return
  fi
  deadline=$(($(date +%s) + lookup_seconds))
  while :; do
    # The addresses above the "Name" line are the DNS server's own.
    found=$(nslookup "$name-0.$name" 2>/dev/null |
      awk '/^Name/ { named = 1 } named && /^Address/ { sub(/^Address[ 0-9]*:[ \t]*/, ""); print $1; exit }')
    if [ -n "$found" ]; then
      printf %s "$found"
      return
    fi
    if [ "$(date +%s)" -ge "$deadline" ]; then
      echo "The first node has no address after $lookup_seconds seconds. Continuing without it." >&2
      return
    fi
    sleep 1
  done
}

# The Pod's time limit has been running since just before now.
now=$(date +%s)
{
  echo "SLURM_JOB_START_TIME=$now"
  [ "$time_limit" -eq 0 ] || echo "SLURM_JOB_END_TIME=$((now + time_limit))"
  [ -z "$first_node_ip" ] || echo "SLURM_JOB_FIRST_NODE_IP='$(first_node_address)'"
} >"$env/pod.env"

# The copy that runs starts at its #! and has Unix line ends.
tail -c "+$((script_start + 1))" "$scripts/script" | sed "s/$(printf '\r')\$//" >"$env/script"
chmod 755 "$env/script"
