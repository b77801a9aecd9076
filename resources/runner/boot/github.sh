# GitHub's agent. The credential is a one-job configuration with `single`, and else a registration token.

# The agent takes each option from a variable, and unsets it.
muster_configure() {
  ACTIONS_RUNNER_INPUT_TOKEN=$(<"$muster_dir/credential") RUNNER_ALLOW_RUNASROOT=1 env "$@"
}

# A registration token could register other runners for an hour, and jobs are root. So before the first job it leaves
# this disk, with cloud-init's and waagent's copies of the user data, and the provider closes the metadata service.
muster_forget_token() {
  local file
  for file in "$muster_dir/credential" /var/lib/cloud/instances/*/{user-data*,obj.pkl,scripts/part-*} \
    /run/cloud-init/instance-data*.json /var/lib/waagent/{ovf-env.xml,CustomData}; do
    [[ ! -f $file ]] || shred --iterations=1 --remove "$file"
  done
  muster_say registered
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

# That would take the registration token. GitHub drops an entry that stays offline, and so does the next apply.
muster_unregister() {
  :
}
