# Runs CML's own runner, which registers and unregisters itself with the user's token.

# Asks GitHub where its agent is. The machine does this, because the provider may be unable to reach the server.
muster_ask_for_agent() {
  local each checksum wanted=linux-x64
  [[ $(uname -m) != aarch64 ]] || wanted=linux-arm64
  muster_download "$(<"$muster_dir/url")/downloads" "$muster_dir/offers" --header @- \
    <<<"Authorization: Bearer $(<"$muster_dir/credential")" || return
  while read -r -d '}' each; do
    [[ $(muster_field "$each" os)-$(muster_field "$each" architecture) == "$wanted" ]] || continue
    checksum=$(muster_field "$each" sha256_checksum) checksum=${checksum:-$MUSTER_AGENT_SHA256}
    [[ $checksum ]] || ! echo "GitHub gives no checksum for its agent: set agent_sha256" >&2 || exit 1
    echo "$(uname -m) $(muster_field "$each" download_url) ${checksum,,} $(muster_field "$each" temp_download_token)"
  done <"$muster_dir/offers" >"$muster_dir/downloads"
}

# Installs a verified agent in CML's folder, or CML would download one unchecked. `.runner` makes it use GitHub's.
muster_install_agent() {
  if [[ $MUSTER_DRIVER == github ]]; then
    muster_retry muster_ask_for_agent
    : >"$muster_folder/.runner"
  fi
  [[ $MUSTER_DRIVER == bitbucket ]] || muster_fetch_agent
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

muster_on_line() {
  case $1 in
  *'"status":"ready"'*) muster_on_ready ;;
  *'"status":"job_started"'* | *'Cancelling shutdown'*) muster_on_job ;;
  *'"status":"job_ended"'*) muster_set_idle ;;
  esac
}

muster_unregister() {
  :
}
