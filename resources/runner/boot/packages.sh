# Installs what a VM needs to run jobs: Docker, build tools and GPU drivers.

muster_install_packages() {
  local extra
  muster_apt update
  muster_apt install git build-essential acpid
  command -v docker >/dev/null && return
  muster_apt install docker.io
  for extra in docker-buildx amazon-ecr-credential-helper; do # not every distribution has them
    if apt-cache show "$extra" >/dev/null 2>&1; then muster_apt install "$extra"; fi
  done
}

# Extracts the key with the known fingerprint from NVIDIA's key file. apt checks each package against that key.
muster_nvidia_key() {
  local gpg=(gpg --batch --no-autostart --homedir "$(mktemp -d)")
  command -v gpg >/dev/null || muster_apt install gpg
  muster_retry muster_download https://nvidia.github.io/libnvidia-container/gpgkey "$muster_dir/gpgkey"
  "${gpg[@]}" --import "$muster_dir/gpgkey"
  "${gpg[@]}" --export C95B321B61E88C1809C4F759DDCAE044F796ECB0 >"$1"
  [[ -s $1 ]] || ! echo "NVIDIA's signing key does not have the expected fingerprint" >&2 || exit 1
}

# Takes the GPUs' `vendor` files as arguments. A card older than Turing needs the closed driver, version 580 at most.
muster_install_gpu() {
  local list=/etc/apt/sources.list.d/nvidia-container-toolkit.list key=/usr/share/keyrings/nvidia-container.gpg driver=()
  ! grep -qs '^0x1[0-9a-d]' "${@/%vendor/device}" || driver=(nvidia:580)
  if ! command -v nvidia-smi >/dev/null; then
    muster_apt install ubuntu-drivers-common
    muster_retry muster_with_apt ubuntu-drivers install "${driver[@]}"
  fi
  if ! command -v nvidia-ctk >/dev/null; then
    muster_nvidia_key "$key"
    echo "deb [signed-by=$key] https://nvidia.github.io/libnvidia-container/stable/deb/\$(ARCH) /" >"$list"
    muster_apt update
    muster_apt install nvidia-container-toolkit
    nvidia-ctk runtime configure --runtime=docker
    systemctl restart docker
  fi
}

# Azure's A10 needs the driver that a VM extension installs beside this script, perhaps with a reboot.
muster_await_extension() {
  [[ -d /var/lib/waagent ]] && grep -qs 0x2236 /sys/bus/pci/devices/*/device || return 0
  muster_step "waiting for Azure's GPU driver"
  touch "$muster_dir/may-reboot"
  until nvidia-smi >/dev/null 2>&1; do sleep 10; done
  rm "$muster_dir/may-reboot"
}

# Gives GitLab's jobs half of the memory as /dev/shm, like the machine. Docker's 64 MB is too little for PyTorch.
muster_size_shm() {
  local kibibytes
  read -r _ kibibytes _ </proc/meminfo
  export DOCKER_SHM_SIZE=${DOCKER_SHM_SIZE:-$((kibibytes * 512))}
}

muster_set_up() {
  local gpu
  [[ $MUSTER_DRIVER != gitlab ]] || muster_size_shm
  mapfile -t gpu < <(grep -ls 0x10de /sys/bus/pci/devices/*/vendor)
  # An upgrade would restart cml.service, which deletes the machine in the middle of a job.
  systemctl mask --now --no-reload apt-daily.timer apt-daily-upgrade.timer || true
  mkdir -p /etc/needrestart/conf.d
  echo "\$nrconf{override_rc}{qr(^cml)} = 0;" >/etc/needrestart/conf.d/muster.conf
  muster_await_extension
  if [[ ! -e /var/log/cml_stack.log ]]; then
    muster_step "installing packages"
    muster_install_packages
    muster_step "installing the GPU driver"
    [[ -z ${gpu[*]} ]] || muster_install_gpu "${gpu[@]}"
    echo OK >/var/log/cml_stack.log
  fi
  muster_step "loading the GPU driver"
  if [[ ${gpu[*]} ]] && ! { modprobe nvidia && nvidia-smi; }; then
    [[ ! -e $muster_dir/rebooted ]] || exit 1
    touch "$muster_dir/rebooted" "$muster_dir/may-reboot"
    muster_log "rebooting for the GPU driver"
    systemctl reboot || { rm "$muster_dir/may-reboot" && exit 1; }
    exit 0
  fi
  muster_link_cml
  ln -sf "$muster_dir/bin/cml" /usr/local/bin/cml
}
