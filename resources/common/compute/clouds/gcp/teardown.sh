#!/bin/bash
# Deletes this instance, and with it its disk. The provider sets api, name and account before this text.
# shellcheck disable=SC2154,SC2329
set -o pipefail

fetch() { curl --silent --show-error --fail --connect-timeout 10 --max-time 30 "$@"; }
metadata() {
  fetch --noproxy '*' --header 'Metadata-Flavor: Google' \
    "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/$1"
}
access_token() { python3 -c 'import json, sys; print(json.load(sys.stdin)["access_token"])' 2>/dev/null; }
base64url() { openssl base64 -A | tr '+/' '-_' | tr -d '='; }

attached_token() { [ -n "$account" ] && metadata instance/service-accounts/default/token | access_token; }

forwarded_token() {
  [ -n "${GCP_PRIVATE_KEY:-}" ] || return
  local now claims signature
  now=$(date +%s)
  claims=$(printf '{"alg":"RS256","typ":"JWT"}' | base64url).$(
    printf '{"iss":"%s","aud":"%s","scope":"%s","iat":%d,"exp":%d}' "$GCP_CLIENT_EMAIL" \
      https://oauth2.googleapis.com/token https://www.googleapis.com/auth/compute "$now" $((now + 600)) | base64url
  )
  signature=$(printf %s "$claims" | openssl dgst -sha256 -sign /dev/fd/3 3<<<"$GCP_PRIVATE_KEY" | base64url) || return
  printf 'grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=%s' "$claims.$signature" |
    fetch --data @- "$GCP_TOKEN_URI" | access_token
}

project=$(metadata project/project-id) && zone=$(metadata instance/zone) || exit
for source in attached_token forwarded_token; do
  token=$($source) || continue
  # Tokens travel on stdin, where `ps` does not show them.
  fetch --request DELETE --header @- --output /dev/null \
    "$api/projects/$project/zones/${zone##*/}/instances/$name" <<<"Authorization: Bearer $token" && exit
done
exit 1
