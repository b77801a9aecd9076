#!/bin/bash
# The head of each stand-in. The test's server plays the part of the CI service that only agents speak to.

ask() { curl --silent --fail "10.0.2.100/agent/$1" --data-binary "${2-}"; }

# Waits a few seconds for a job. It can be interrupted.
await_job() {
  local file=/tmp/job.$$
  ask job >$file &
  wait $!
  job=$(<$file)
  [[ $job ]]
}

run_job() {
  "${1:-bash}" -c "$job"$'\ntrue' 2>&1 | cat >/tmp/output.$$ &
  wait $!
  ask result "@/tmp/output.$$"
}
