# A pod's first process. The pod ends with it.

muster_set_up() {
  command -v cml >/dev/null || muster_offer_cml
}

muster_main() {
  local status handed=/run/muster-handover/credential
  muster_dir=$(mktemp -d) || exit
  muster_live=$muster_dir
  muster_unpack
  if [[ -e $handed ]]; then # by the init container, so that it is in none of this container's variables
    base64 -d <"$handed" >"$muster_dir/credential" && rm -f "$handed" || exit
  fi
  muster_run
  status=$?
  muster_sign_off
  exit "$status"
}
