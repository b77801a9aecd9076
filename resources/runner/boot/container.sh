# A pod's first process. The pod ends with it.

muster_set_up() {
  command -v cml >/dev/null || muster_install_cml
}

muster_main() {
  local status
  muster_dir=$(mktemp -d) || exit
  muster_live=$muster_dir
  muster_unpack
  muster_run
  status=$?
  muster_sign_off
  exit "$status"
}
