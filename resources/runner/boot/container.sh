# Runs the runner as a pod's first process. The pod finishes when it exits.

muster_set_up() {
  command -v cml >/dev/null || muster_link_cml
}

muster_main() {
  local status handed=/run/muster-handover/credential
  trap 'exit 143' TERM INT # a first process ignores any signal that it does not trap
  muster_dir=$(mktemp -d) || exit
  muster_live=$muster_dir
  muster_unpack
  if [[ -e $handed ]]; then # the init container wrote it, to keep it out of this container's variables
    base64 -d <"$handed" >"$muster_dir/credential" && rm -f "$handed" || exit
  fi
  muster_run
  status=$?
  muster_run_unregister
  exit "$status"
}
