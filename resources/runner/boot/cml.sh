# CML's own runner, which registers and unregisters itself with the caller's token.

muster_install_agent() {
  :
}

muster_start_agent() {
  local token
  token=$(<"$muster_dir/credential")
  if [[ $MUSTER_HIDES_TOKEN ]]; then
    export REPO_TOKEN=$token
    export _CML_RUNNER_SENSITIVE_ENV="REPO_TOKEN${_CML_RUNNER_SENSITIVE_ENV:+:$_CML_RUNNER_SENSITIVE_ENV}"
  else
    muster_arguments+=("--token=$token")
  fi
  [[ ! -x $muster_dir/bin/cml ]] || exec "$muster_dir/bin/cml" runner "${muster_arguments[@]}"
  exec cml runner "${muster_arguments[@]}"
}

muster_read() {
  case $1 in
  *'"status":"ready"'*) muster_on_ready ;;
  *'"status":"job_started"'* | *'Cancelling shutdown'*) muster_on_job ;;
  *'"status":"job_ended"'*) muster_rest ;;
  esac
}

muster_unregister() {
  :
}
