# Runs GitHub's agent. The credential is a just-in-time configuration with `single`, and otherwise a registration token.

# Runs a command with the token. The agent reads each option from a variable, and then unsets it.
muster_configure() {
  ACTIONS_RUNNER_INPUT_TOKEN=$(<"$muster_dir/credential") RUNNER_ALLOW_RUNASROOT=1 env "$@"
}

# Removes the registration token before the first job, since jobs are root and it can register runners for an hour.
# That includes cloud-init's and waagent's copies of the user data. The provider then closes the metadata service.
muster_forget_token() {
  local file
  for file in "$muster_dir/credential" /var/lib/cloud/instances/*/{user-data*,obj.pkl,scripts/part-*} \
    /run/cloud-init/instance-data*.json /var/lib/waagent/{ovf-env.xml,CustomData}; do
    [[ ! -f $file ]] || shred --iterations=1 --remove "$file"
  done
  muster_log registered
  muster_step "waiting for the provider to hide the user data"
  while [[ -s $muster_dir/probe ]] && bash "$muster_dir/probe" >/dev/null; do sleep 2; done
}

muster_install_agent() {
  muster_fetch_agent
  if [[ $(ldconfig -p 2>/dev/null) != *libicu* ]]; then
    muster_retry muster_with_apt "$muster_folder/bin/installdependencies.sh"
  fi
  [[ $MUSTER_SINGLE ]] && return
  muster_step "registering the agent"
  muster_retry muster_configure "${muster_arguments[@]}" "$muster_folder/config.sh" --unattended --replace
  muster_forget_token
}

muster_start_agent() {
  export RUNNER_ALLOW_RUNASROOT=1 RUNNER_MANUALLY_TRAP_SIG=1 ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=1
  if [[ $MUSTER_SINGLE ]]; then
    ACTIONS_RUNNER_INPUT_JITCONFIG=$(<"$muster_dir/credential")
    export ACTIONS_RUNNER_INPUT_JITCONFIG
  fi
  exec "$muster_folder/run.sh"
}

# Acts on one line of the agent's log. Job lines come first, since a job's name could match a later pattern.
# A job that is cancelled at once gets neither a worker nor a final line, so only the worker lifts the deadline.
# run.sh exits with 0 whatever the listener does, so failures are recognised by their text.
muster_on_line() {
  case $1 in
  *': Running job: '*) muster_on_job && muster_set_idle 300 ;;
  *': Job '*' completed with result: '*) muster_set_idle ;;
  *': Listening for Jobs'*) muster_on_ready && muster_if_unlimited muster_set_idle ;;
  'Restarting runner...') muster_if_unlimited muster_set_deadline 1800 "failed: GitHub cannot be reached" ;;
  'Runner listener exit with '*' error, stop '* | 'Exiting with unknown '*) muster_set_outcome "failed: the agent gave up: $2" ;;
  esac
}

muster_if_unlimited() {
  [[ ! -e $muster_live/ready ]] || ((MUSTER_IDLE_SECONDS)) || "$@"
}

# Unregistering would need the registration token. GitHub removes a runner that stays offline, as does the next apply.
muster_unregister() {
  :
}
