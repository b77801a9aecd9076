#!/usr/bin/env bash
# The first process of a plain machine's pod. It runs the script $1, and exits with it.

# Passes SIGTERM on to all that the script has started, and exits with the given status once that has finished.
stop() {
  trap '' TERM INT
  if [[ $group ]] && kill -TERM -- "-$group" 2>/dev/null; then
    SECONDS=0
    while ((SECONDS < 25)) && kill -0 -- "-$group" 2>/dev/null; do sleep 0.1 2>/dev/null || sleep 1; done
  fi
  exit "$1"
}

group='' interpreter=(bash) shell='[/[:space:]!](ba)?sh([[:space:]]|$)'
trap 'stop 143' TERM INT # a first process ignores any signal that it does not trap
read -r first <"$1"
[[ $first != '#!'* || $first =~ $shell ]] || interpreter=()
set -m # a separate process group
"${interpreter[@]}" "$1" &
set +m
group=$!
wait "$group"
stop $?
