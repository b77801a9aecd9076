#!/usr/bin/env bash
# The first process of a plain machine's pod, and its command `muster`. Like a VM, the pod stays up after its script.

# Passes SIGTERM on to all that the script has started, and exits with the given status once that has finished.
stop() {
  trap '' TERM INT USR1
  if [[ $group ]] && kill -TERM -- "-$group" 2>/dev/null; then
    SECONDS=0
    while ((SECONDS < 25)) && kill -0 -- "-$group" 2>/dev/null; do sleep 0.1 2>/dev/null || sleep 1; done
  fi
  exit "$1"
}

run() {
  local first interpreter=(bash) shell='[/[:space:]!](ba)?sh([[:space:]]|$)'
  group=
  trap 'stop 143' TERM INT # a first process ignores any signal that it does not trap
  trap 'stop 0' USR1       # the provider takes the status 0 to mean that the machine has run
  read -r first <"$1"
  [[ $first != '#!'* || $first =~ $shell ]] || interpreter=()
  set -m # a separate process group
  MUSTER_PID=$$ PATH=$PATH:${0%/*} "${interpreter[@]}" "$1" &
  group=$!
  set +m
  wait "$group"
  echo "muster: startup_script exited with status $?. The machine keeps running." >&2
  while :; do
    sleep 86400 &
    wait $!
  done
}

case $1 in
run) run "$2" ;;
remove) kill -USR1 "${MUSTER_PID:-1}" ;;
*) echo "Usage: muster remove" >&2 && exit 2 ;;
esac
