#!/bin/bash
# run.sh of GitHub's agent: it passes a stop on only if asked to, and ends well whatever the listener does.
[[ $RUNNER_ALLOW_RUNASROOT ]] || exit 1
set -m
"${0%/*}/bin/Runner.Listener" run &
[[ -z $RUNNER_MANUALLY_TRAP_SIG ]] || trap 'kill -INT -$!' INT TERM
wait $!
echo 'Exiting runner...'
wait $!
exit 0
