#!/bin/bash
# Deletes this machine's resource group. The provider sets api, group, contents, own, machine and
# identities before this text.
# shellcheck disable=SC2154
set -o pipefail

fetch() { curl --silent --show-error --fail --connect-timeout 10 --max-time 30 "$@"; }
access_token() { python3 -c 'import json, sys; print(json.load(sys.stdin)["access_token"])' 2>/dev/null; }

token_of() {
  if [ "$1" = forwarded ]; then
    printf %s "$AZURE_CLIENT_SECRET" | fetch --data grant_type=client_credentials \
      --data-urlencode "client_id=$AZURE_CLIENT_ID" --data-urlencode client_secret@- \
      --data-urlencode "scope=$api/.default" "$AZURE_AUTHORITY_HOST/$AZURE_TENANT_ID/oauth2/v2.0/token"
  else
    local which=(--data-urlencode "msi_res_id=$1")
    [ "$1" != own ] || which=()
    fetch --noproxy '*' --header 'Metadata: true' --get --data api-version=2018-02-01 \
      --data-urlencode "resource=$api/" "${which[@]}" \
      "${AZURE_POD_IDENTITY_AUTHORITY_HOST:-http://169.254.169.254}/metadata/identity/oauth2/token"
  fi | access_token
}

read -ra sources <<<"$identities ${AZURE_CLIENT_SECRET:+forwarded}"
# Fails unless the page on stdin lists only this machine's parts. Prints the address of the next.
only_ours() {
  python3 -c 'import json, re, sys
page = json.load(sys.stdin)
print(page.get("nextLink") or "")
sys.exit(any(not re.fullmatch(sys.argv[1], each["id"]) for each in page["value"]))' "$own"
}

# Tokens travel on stdin, where `ps` does not show them.
call() { fetch --retry 3 --header @- "${@:2}" <<<"Authorization: Bearer $1"; }

# The VM takes every billed part with it. Unseen, the group goes only if that is all that the identity may delete.
targets=("$machine" "$group")
for source in "${sources[@]}"; do
  token=$(token_of "$source") || continue
  page=$(call "$token" "$api$contents") || continue
  targets=("$machine")
  while next=$(only_ours <<<"$page"); do
    [ -n "$next" ] || targets=("$group" "$machine")
    [[ $next == "$api"/* ]] || break
    page=$(call "$token" "$next") || break
  done
  break
done
for target in "${targets[@]}"; do
  for source in "${sources[@]}"; do
    token=$(token_of "$source") || continue
    call "$token" --request DELETE --output /dev/null "$api$target" && exit
  done
done
exit 1
