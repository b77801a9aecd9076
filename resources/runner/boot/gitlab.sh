# GitLab's agent. The credential is this runner's own token. Options that a user's script has exported still count.

muster_fetch_agent() {
  local file=binaries/gitlab-runner-linux-amd64 release checksum
  [[ $(uname -m) != aarch64 ]] || file=${file%amd64}arm64
  release=$(<"$muster_dir/downloads")
  muster_download "$release/release.sha256" "$muster_dir/checksums" || return
  read -r checksum _ < <(grep -E "[[:space:]*/]$file\$" "$muster_dir/checksums")
  muster_download "$release/$file" "$muster_dir/gitlab-runner" && muster_verify "$muster_dir/gitlab-runner" "$checksum"
}

muster_install_agent() {
  muster_retry muster_fetch_agent
  chmod 755 "$muster_dir/gitlab-runner"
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
  exec "$muster_dir/gitlab-runner" --log-format=json --log-level=info run-single "${muster_arguments[@]}"
}

# The agent logs a job's end before it sends the result, which it tries for some minutes.
muster_read() {
  case $1 in
  *'"msg":"Checking for jobs... received"'*) muster_on_job ;;
  *'"msg":"Job succeeded'* | *'"msg":"Job failed'* | *'"msg":"Failed to process build"'*) muster_rest 900 ;;
  *'"msg":"Starting runner for '*) muster_on_ready ;;
  *'"msg":"Runner is not healthy!"'*) muster_allow 1 "failed: GitLab refuses the runner's token" ;;
  *'"msg":"Checking for jobs... '*) muster_on_no_answer ;;
  esac
}

# A request that succeeds is not logged, so five quiet minutes stand for one.
muster_on_no_answer() {
  muster_tick
  ((muster_clock - ${muster_last_miss:--300} < 300)) || muster_first_miss=$muster_clock
  muster_last_miss=$muster_clock
  ((muster_clock - muster_first_miss < 1800)) || muster_allow 1 "failed: GitLab cannot be reached"
}

muster_unregister() {
  curl --fail --silent --show-error --max-time 20 --retry 2 --retry-max-time 30 --request DELETE \
    --data-urlencode "token@$muster_dir/credential" "$(<"$muster_dir/url")/api/v4/runners"
}
