# Sets up a runner, and then executes its agent. The supervisor enforces the time limit for all of it.

muster_step() {
  echo "$1" >"$muster_live/step"
}

# Waits for apt's locks. DPkg::Lock::Timeout covers neither the lock of the lists nor a user's dpkg.
muster_await_apt() {
  local device inode locks=()
  while read -r device inode; do
    locks+=(-e "$(printf ' %02x:%02x:%s ' $((device >> 8 & 0xfff)) $((device & 0xff | device >> 12 & 0xfff00)) "$inode")")
  done < <(stat -c '%d %i' /var/lib/dpkg/lock{,-frontend} /var/{lib/apt/lists,cache/apt/archives}/lock 2>/dev/null)
  while ((${#locks[@]})) && grep -qsF "${locks[@]}" /proc/locks; do sleep 2; done
}

muster_with_apt() {
  muster_await_apt
  DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "$@"
}

muster_apt() {
  muster_retry muster_with_apt apt-get -qq -y "$@"
}

# Takes the URL, the file, and further options for curl. A download that stalls for a minute fails.
muster_download() {
  curl --fail --silent --show-error --location --connect-timeout 20 --speed-limit 1000 --speed-time 60 "${@:3}" \
    --output "$2" "$1"
}

# Takes a file and the SHA-256 that it must have.
muster_verify() {
  [[ $(sha256sum <"$1") == "$2 "* ]] || ! echo "$1 does not have the checksum '$2'" >&2
}

# Prints the string that a flat JSON object has under a key, if any.
muster_field() {
  [[ ! $1 =~ \"$2\":\ *\"([^\"]+)\" ]] || printf %s "${BASH_REMATCH[1]}"
}

# The file `cml` holds `release`, an address and a checksum; or `npm` and its arguments. npm checks what it downloads.
muster_install_cml() {
  local source asset=cml-linux folder=$muster_dir/cml.d
  mapfile -d '' source <"$muster_dir/cml"
  mkdir -p "$folder/bin"
  if [[ ${source[0]} == npm ]]; then
    command -v npm >/dev/null || { muster_apt update && muster_apt install --no-install-recommends npm; } || return
    muster_retry npm install --global --prefix "$folder" "${source[@]:1}"
  else
    [[ $(uname -m) != aarch64 ]] || asset+=-arm64
    muster_retry muster_download "${source[1]}/$asset" "$folder/new" && muster_verify "$folder/new" "${source[2]}" &&
      chmod 755 "$folder/new" && mv "$folder/new" "$folder/bin/cml"
  fi
}

muster_cml() {
  [[ -x $muster_dir/cml.d/bin/cml ]] || muster_install_cml </dev/null >&2 || exit
  exec "$muster_dir/cml.d/bin/cml" "$@"
}

# Creates a `cml` command that installs CML on first use, so that only CML's own runner depends on the download.
muster_link_cml() {
  local own
  mapfile -t own < <(compgen -A function muster_) # a user's script may have defined others, with secrets in them
  mkdir -p "$muster_dir/bin"
  printf '%s\n' '#!/bin/bash' "$(declare -p muster_dir)" "$(declare -f "${own[@]}")" 'muster_cml "$@"' >"$muster_dir/bin/cml"
  chmod 755 "$muster_dir/bin/cml"
  export PATH=$PATH:$muster_dir/bin
  [[ $MUSTER_AGENT == cml ]] || return 0
  muster_step "installing CML"
  muster_install_cml
}

# Sources one of the user's scripts, and saves what it exports for after a reboot and for unregistering.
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
  # A user's script may be needed to reach the service, so it goes first, unless GitHub's one-hour token could expire.
  [[ $MUSTER_AGENT != github ]] || ((MUSTER_SETUP_SECONDS < 3000)) || muster_prepare
  muster_hook startup_script
  [[ ${muster_home-} ]] || muster_prepare
  muster_step "starting the agent"
  export HOME=$muster_home ITERATIVE_DO_NOT_TRACK=1
  exec >&"$muster_events" 2>&1 {muster_events}>&-
  muster_start_agent
}

# Unregisters the runner, with the variables that the user's scripts have exported, such as a proxy.
muster_run_unregister() {
  [[ -e $muster_dir/exports ]] || : >"$muster_dir/exports"
  # shellcheck source=/dev/null
  (source "$muster_dir/exports"; muster_unregister) || true
}
