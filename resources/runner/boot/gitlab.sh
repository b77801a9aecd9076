# Runs GitLab's agent with this runner's own token. Options that a user's script has exported still apply.

# Posts the runner's token to a path of the API. Further options follow the path.
muster_call_gitlab() {
  curl --fail --silent --show-error --max-time 20 ${CI_SERVER_TLS_CA_FILE:+--cacert "$CI_SERVER_TLS_CA_FILE"} "${@:2}" \
    --data-urlencode "token@$muster_dir/credential" "$(<"$muster_dir/url")/api/v4/$1"
}

# Rotates the token, which revokes the one in the user data. Jobs in containers can read that, but not this disk.
muster_exchange_token() {
  local response token
  response=$(muster_call_gitlab runners/reset_authentication_token) && token=$(muster_field "$response" token) &&
    [[ $token ]] && printf %s "$token" >"$muster_dir/credential"
}

muster_install_agent() {
  muster_fetch_agent
  muster_step "exchanging the runner's token"
  muster_retry muster_exchange_token
}

muster_start_agent() {
  local token image=iterativeai/cml:latest
  token=$(<"$muster_dir/credential")
  muster_arguments+=("--url=$(<"$muster_dir/url")" "--builds-dir=$muster_folder" "--cache-dir=$muster_folder")
  if [[ $MUSTER_MODE == container || ${IN_DOCKER-} ]]; then # jobs inherit the environment
    muster_arguments+=(--executor=shell "--token=$token")
  else
    export CI_SERVER_TOKEN=$token
    if nvidia-smi >/dev/null 2>&1; then
      image+=-gpu
      muster_arguments+=(--docker-gpus=all)
      [[ $(docker info --format '{{.Runtimes}}') != *nvidia* ]] || muster_arguments+=(--docker-runtime=nvidia)
    fi
    [[ $(uname -m) != aarch64 ]] || image=ubuntu:24.04 # CML's are for x86-64 only
    muster_arguments+=(--executor=docker "--docker-image=$image")
  fi
  exec "$muster_folder/gitlab-runner" --log-format=json --log-level=info run-single "${muster_arguments[@]}"
}

# Acts on one line of the agent's log. It logs a job's end before it sends the result, which can take minutes.
muster_on_line() {
  case $1 in
  *'"msg":"Checking for jobs... received"'*) muster_on_job ;;
  *'"msg":"Job succeeded'* | *'"msg":"Job failed'* | *'"msg":"Failed to process build"'*) muster_set_idle 900 ;;
  *'"msg":"Starting runner for '*) muster_on_ready ;;
  *'"msg":"Runner is not healthy!"'*) muster_set_deadline 1 "failed: GitLab refuses the runner's token" ;;
  *'"msg":"Checking for jobs... '*) muster_on_request_failure ;;
  esac
}

# Gives up after 30 minutes of failed requests. Successes are not logged, so five quiet minutes count as one.
muster_on_request_failure() {
  muster_read_clock
  ((muster_clock - ${muster_last_miss:--300} < 300)) || muster_first_miss=$muster_clock
  muster_last_miss=$muster_clock
  ((muster_clock - muster_first_miss < 1800)) || muster_set_deadline 1 "failed: GitLab cannot be reached"
}

muster_unregister() {
  muster_call_gitlab runners --retry 2 --retry-max-time 30 --request DELETE
}
