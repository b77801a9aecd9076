# What every mode needs. The provider joins these files behind its settings, and drops comments and indentation.
# `muster_dir` survives a reboot and `muster_live` does not. Users' scripts run in the same shell, hence the prefix.

# The provider reads these lines: `registered`, `ready`, `job started`, `failed: WHY` and `ended: WHY`.
muster_say() {
  printf 'muster-status: %s\n' "$*" >&2
}

muster_retry() {
  local pause
  for pause in 2 5 10 20; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}

# Moves the settings that hold users' text or a secret into files for root.
muster_unpack() {
  local name variable filter=(gzip -cdf)
  [[ $MUSTER_MODE == runner ]] || filter=(cat)
  for name in arguments cml credential downloads probe teardown url pre_install_script startup_script; do
    variable=MUSTER_${name^^}
    (umask 077 && printf %s "${!variable-}" | base64 -d | "${filter[@]}" >"$muster_dir/$name")
    unset "$variable"
  done
}

# A deadline is in seconds of uptime, which no change of the clock moves.
muster_tick() {
  read -r muster_clock _ </proc/uptime
  muster_clock=${muster_clock%.*}
}

# Seconds from now, or 0 for no limit; and what to say when they are over.
muster_allow() {
  muster_tick
  echo "$(($1 ? muster_clock + $1 : 0)) $2" >"$muster_live/deadline"
}

# GitHub's agent has this process for as long as a job runs, whatever it has or has not logged.
muster_has_worker() {
  grep -qsE '^[0-9]+ \(Runner\.Worker\) [^Z]' /proc/[0-9]*/stat
}

# Whether the deadline is more than this many seconds ago. Sets muster_why.
muster_is_late() {
  local due
  muster_tick
  read -r due muster_why 2>/dev/null <"$muster_live/deadline" &&
    ((due && muster_clock >= due + $1)) && ! muster_has_worker
}

# Only the first reason for the end counts.
muster_conclude() {
  [[ -s $muster_live/outcome ]] && return
  muster_say "$1"
  echo "$1" >"$muster_live/outcome"
}
