# Downloads and verifies GitHub's agent, which then runs directly or under CML.

# Each line of `downloads` has an architecture, an address, a checksum, and perhaps a token for the address.
muster_download_agent() {
  local machine address checksum token
  read -r machine address checksum token < <(grep "^$(uname -m) " "$muster_dir/downloads")
  [[ $machine ]] || ! echo "GitHub offers no agent for $(uname -m)" >&2 || exit 1
  muster_download "$address" "$1" ${token:+--header "Authorization: Bearer $token"} && muster_verify "$1" "$checksum"
}

muster_fetch_agent() {
  local file=$muster_folder/agent.tar.gz
  muster_retry muster_download_agent "$file"
  tar --extract --gzip --no-same-owner --file "$file" --directory "$muster_folder"
  rm "$file"
}
