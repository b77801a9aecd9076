# GitHub's agent. The credential is a one-job configuration with `single`, and else a registration token.

# Each line of `downloads` has an architecture, an address, a checksum or `-`, and perhaps a token for the address.
muster_fetch_agent() {
  local machine address checksum token file=$muster_folder/agent.tar.gz
  read -r machine address checksum token < <(grep "^$(uname -m) " "$muster_dir/downloads")
  [[ $machine ]] || ! echo "GitHub offers no agent for $(uname -m)" >&2 || exit 1
  muster_download "$address" "$file" ${token:+--header "Authorization: Bearer $token"} || return
  [[ $checksum == - ]] || muster_verify "$file" "$checksum"
}

# The agent takes each option from a variable, and unsets it.
muster_configure() {
  ACTIONS_RUNNER_INPUT_TOKEN=$(<"$muster_dir/credential") RUNNER_ALLOW_RUNASROOT=1 env "$@"
}

muster_install_agent() {
  muster_retry muster_fetch_agent
  tar --extract --gzip --no-same-owner --file "$muster_folder/agent.tar.gz" --directory "$muster_folder"
  rm "$muster_folder/agent.tar.gz"
  if [[ $(ldconfig -p 2>/dev/null) != *libicu* ]]; then
    muster_retry muster_with_apt "$muster_folder/bin/installdependencies.sh"
  fi
  [[ $MUSTER_SINGLE ]] && return
  muster_step "registering the agent"
  muster_retry muster_configure "${muster_arguments[@]}" "$muster_folder/config.sh" --unattended --replace
}

muster_start_agent() {
  export RUNNER_ALLOW_RUNASROOT=1 RUNNER_MANUALLY_TRAP_SIG=1 ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1
  if [[ $MUSTER_SINGLE ]]; then
    ACTIONS_RUNNER_INPUT_JITCONFIG=$(<"$muster_dir/credential")
    export ACTIONS_RUNNER_INPUT_JITCONFIG
  fi
  exec "$muster_folder/run.sh"
}

# A job's name ends its line, and could hold any of the later patterns. A job that is cancelled at once gets neither a
# worker nor a last line, so only the worker lifts the deadline. run.sh ends well whatever the listener does.
muster_read() {
  case $1 in
  *': Running job: '*) muster_on_job && muster_rest 300 ;;
  *': Job '*' completed with result: '*) muster_rest ;;
  *': Listening for Jobs'*) muster_on_ready && muster_if_unlimited muster_rest ;;
  'Restarting runner...') muster_if_unlimited muster_allow 1800 "failed: GitHub cannot be reached" ;;
  'Runner listener exit with '*' error, stop '* | 'Exiting with unknown '*) muster_conclude "failed: the agent gave up: $2" ;;
  esac
}

muster_if_unlimited() {
  [[ ! -e $muster_live/ready ]] || ((MUSTER_IDLE_SECONDS)) || "$@"
}

# This works only while the registration token lasts.
muster_unregister() {
  [[ -z $MUSTER_SINGLE && -e $muster_dir/folder ]] || return 0
  muster_configure timeout 30 "$(<"$muster_dir/folder")/config.sh" remove </dev/null
}
