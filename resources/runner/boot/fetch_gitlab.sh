# Downloads and verifies GitLab's agent, which then runs directly or under CML.

muster_download_agent() {
  local file=binaries/gitlab-runner-linux-amd64 release checksum
  [[ $(uname -m) != aarch64 ]] || file=${file%amd64}arm64
  release=$(<"$muster_dir/downloads")
  muster_download "$release/release.sha256" "$muster_dir/checksums" || return
  read -r checksum _ < <(grep -E "[[:space:]*/]$file\$" "$muster_dir/checksums")
  muster_download "$release/$file" "$1" && muster_verify "$1" "$checksum"
}

muster_fetch_agent() {
  muster_retry muster_download_agent "$muster_folder/gitlab-runner"
  chmod 755 "$muster_folder/gitlab-runner"
}
