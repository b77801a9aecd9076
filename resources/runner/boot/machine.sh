# A VM's units. muster-guard depends on no other unit and outlives a shutdown, so that nothing can keep it from
# ending the machine. muster-leave stops while there is still a network. cml.service holds all that may fail or hang.

muster_unit() {
  printf '%s\n' "${@:2}" StandardOutput=journal+console >"/etc/systemd/system/$1"
  muster_units+=("$1")
}

muster_install() {
  local program=/usr/local/sbin/muster stuck=none online=(Wants=network-online.target After=network-online.target)
  [[ -e $muster_dir/installed ]] && return # user data may run at every boot
  trap 'muster_say "failed: could not install the services"; muster_end' EXIT
  set -e
  mkdir -p "$muster_dir" "$muster_live" "${program%/*}"
  muster_unpack
  ((MUSTER_LIFETIME == 0)) || MUSTER_EXPIRY=$(($(date +%s) + MUSTER_LIFETIME))
  printf '%s\n' '#!/bin/bash' "$(declare -p muster_dir muster_live "${!MUSTER_@}")" "$(declare -f)" \
    "mkdir -p $muster_live" "\"muster_\$1\"" >"$program"
  chmod 755 "$program"
  muster_units=()
  if [[ $MUSTER_MODE == runner ]]; then
    stuck=poweroff-force
    muster_unit cml.service '[Install]' WantedBy=multi-user.target \
      '[Unit]' "${online[@]}" 'After=docker.service muster-leave.service' \
      '[Service]' "ExecStart=$program run" Environment=HOME=/root KillMode=mixed OOMPolicy=continue TimeoutStopSec=65
  fi
  muster_unit muster-guard.service '[Install]' WantedBy=sysinit.target \
    '[Unit]' DefaultDependencies=no IgnoreOnIsolate=yes After=systemd-journald.socket "StartLimitAction=$stuck" \
    '[Service]' "ExecStart=$program guard" Restart=always OOMScoreAdjust=-1000
  muster_unit muster-leave.service '[Install]' WantedBy=multi-user.target '[Unit]' "${online[@]}" \
    '[Service]' Type=oneshot RemainAfterExit=yes "ExecStop=$program leave" TimeoutStopSec=150
  systemctl enable "${muster_units[@]}"
  touch "$muster_dir/installed"
  sync
  systemctl start --no-block "${muster_units[@]}"
  trap - EXIT
}

muster_guard() {
  local now pid pause=15 # for the provider to read the console
  if [[ $MUSTER_MODE == runner ]]; then
    echo 10 >/proc/sys/kernel/panic # a panic reboots, and that ends the runner
    [[ -e $muster_live/deadline ]] || muster_allow "$MUSTER_SETUP_SECONDS" "failed: set-up did not finish in time"
  fi
  while sleep 2; :; do
    printf -v now '%(%s)T' -1
    if ((now >= ${MUSTER_EXPIRY:-now + 1})); then
      muster_conclude "ended: max_lifetime is over"
      pause=0
    elif muster_is_late 90; then # cml.service would have ended itself by now
      muster_conclude "$muster_why"
    elif read -r pid 2>/dev/null <"$muster_live/pid" && [[ ! -e /proc/$pid && ! -e $muster_dir/may-reboot ]]; then
      muster_conclude "failed: the runner was killed"
    else
      continue
    fi
    break
  done
  [[ $MUSTER_MODE != runner ]] || timeout 70 systemctl stop cml.service # lets the agent sign off
  grep -qs ^failed "$muster_live/outcome" && pause=60
  sleep "$pause"
  muster_end
}

# A cloud may give up a deletion that it has accepted, or not yet know the machine's right to it.
muster_end() {
  local tries=0
  set +e
  : >"$muster_live/ending"
  muster_say "removing the machine"
  muster_leave_service
  while [[ -s $muster_dir/teardown ]] && ((tries++ < MUSTER_REMOVAL_SECONDS / 30)); do
    timeout 60 bash "$muster_dir/teardown" || muster_say "could not remove the machine"
    sleep 30
  done
  timeout 30 systemctl poweroff && sleep 120
  timeout 30 systemctl poweroff --force
  systemctl poweroff --force --force
}

muster_leave_service() {
  [[ $MUSTER_MODE != runner ]] || muster_sign_off
}

# At a shutdown. A plain machine stays through a reboot, and when its owner stops it through the cloud.
muster_leave() {
  local jobs log
  [[ $(systemctl is-system-running) == stopping && ! -e $muster_live/ending ]] || return 0
  jobs=$(systemctl list-jobs)
  if [[ ! $jobs =~ (poweroff|halt)\.target ]]; then
    [[ $MUSTER_MODE == runner && ! -e $muster_dir/may-reboot ]] || return 0
  elif [[ $MUSTER_MODE != runner ]]; then
    log=$(journalctl --boot --lines 5000 --output cat) || return 0
    [[ ! $log =~ 'Power key pressed'|'Shutdown request received' ]] || return 0
  fi
  muster_say "removing the machine"
  muster_leave_service
  timeout 60 bash "$muster_dir/teardown"
  [[ $MUSTER_MODE != runner ]] || systemctl poweroff --force
}

muster_main() {
  muster_dir=/var/lib/muster muster_live=/run/muster
  if [[ $MUSTER_MODE == leave ]]; then
    mkdir -p "$muster_dir" && muster_unpack && muster_leave
  else
    muster_install
  fi
}
