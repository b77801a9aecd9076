# A runner's set-up, which ends by becoming the agent. Nothing here needs a time limit of its own.

muster_step() {
  echo "$1" >"$muster_live/step"
}

# DPkg::Lock::Timeout covers neither the lock of the lists nor a user's dpkg.
muster_await_apt() {
  local device inode held=()
  while read -r device inode; do
    held+=(-e "$(printf ' %02x:%02x:%s ' $((device >> 8 & 0xfff)) $((device & 0xff | device >> 12 & 0xfff00)) "$inode")")
  done < <(stat -c '%d %i' /var/lib/dpkg/lock{,-frontend} /var/{lib/apt/lists,cache/apt/archives}/lock 2>/dev/null)
  while ((${#held[@]})) && grep -qsF "${held[@]}" /proc/locks; do sleep 2; done
}

muster_with_apt() {
  muster_await_apt
  DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "$@"
}

muster_apt() {
  muster_retry muster_with_apt apt-get -qq -y "$@"
}

# The address, the file, and further options. A download that stalls for a minute fails.
muster_download() {
  curl --fail --silent --show-error --location --connect-timeout 20 --speed-limit 1000 --speed-time 60 "${@:3}" \
    --output "$2" "$1"
}

# The file and its SHA-256.
muster_verify() {
  [[ $(sha256sum <"$1") == "$2 "* ]] || ! echo "$1 does not have the checksum '$2'" >&2
}

muster_install_cml() {
  local kind source asset=cml-linux
  muster_step "installing CML"
  kind=$(cut -d' ' -f1 "$muster_dir/cml") source=$(cut -d' ' -f2- "$muster_dir/cml")
  mkdir -p "$muster_dir/bin"
  if [[ $kind == npm ]]; then
    command -v npm >/dev/null || { muster_apt update && muster_apt install npm; }
    muster_retry npm install --global --prefix "$muster_dir" -- "$source"
  else
    [[ $(uname -m) == aarch64 ]] && asset=cml-linux-arm64
    muster_retry muster_download "$source/$asset" "$muster_dir/bin/cml"
    chmod 755 "$muster_dir/bin/cml"
  fi
  export PATH=$PATH:$muster_dir/bin
}

# Sources one of the user's scripts, and keeps what it exports for after a reboot and for signing off.
muster_hook() {
  local muster_out muster_status muster_script=$muster_dir/$1
  if [[ -s $muster_script ]]; then
    muster_step "waiting for apt before $1"
    muster_await_apt
  fi
  muster_step "$1"
  exec {muster_out}>&1
  set +e --
  # shellcheck source=/dev/null
  source "$muster_script"
  muster_status=$?
  { set -e +ux +o pipefail; } 2>/dev/null
  exec >&"$muster_out" 2>&1 {muster_out}>&-
  IFS=$' \t\n'
  ((muster_status == 0)) || exit "$muster_status"
  (umask 077 && export -p >|"$muster_dir/exports")
}

muster_prepare() {
  muster_step "installing the agent"
  muster_home=$(mktemp -d)
  muster_folder=$muster_home/.cml/$MUSTER_NAME
  mkdir -p "$muster_folder"
  echo "$muster_folder" >"$muster_dir/folder"
  mapfile -d '' muster_arguments <"$muster_dir/arguments"
  muster_install_agent
}

muster_work() {
  set -e
  [[ $MUSTER_MODE != runner || ! -d /etc/apt/apt.conf.d ]] ||
    echo 'APT::Get::Assume-Yes "true"; DPkg::Lock::Timeout "600";' >/etc/apt/apt.conf.d/90muster
  if [[ -e $muster_dir/exports ]]; then
    # shellcheck source=/dev/null
    source "$muster_dir/exports" || true
  else
    muster_hook pre_install_script
  fi
  muster_set_up
  # A script may be what lets the machine reach the service, but GitHub's credential lasts only an hour.
  [[ $MUSTER_AGENT != github ]] || ((MUSTER_SETUP_SECONDS < 3000)) || muster_prepare
  muster_hook startup_script
  [[ ${muster_home-} ]] || muster_prepare
  muster_step "starting the agent"
  export HOME=$muster_home ITERATIVE_DO_NOT_TRACK=1
  exec >&"$muster_events" 2>&1 {muster_events}>&-
  muster_start_agent
}

# With what the user's scripts have exported, such as a proxy.
muster_sign_off() {
  [[ -e $muster_dir/exports ]] || : >"$muster_dir/exports"
  # shellcheck source=/dev/null
  (source "$muster_dir/exports"; muster_unregister) || true
}
