#!/bin/bash
# Stands in for the command whose name it has. Notes each call, and fails those listed in /test/failing.
name=${0##*/}
[[ $name == sleep && $1 == [12] ]] && exec /stand-ins/real-sleep 0.02 # the pause of a loop that watches
call="$name $*"
[[ $name =~ ^(cml|run.sh|gitlab-runner)$ ]] && call=agent
echo "$call" >>/test/calls
if [[ -e /test/failing ]]; then
  while read -r beginning; do
    [[ $call == "$beginning"* ]] && exit 100
  done </test/failing
fi
case $call in
"curl "*/api/v4/runners) ;;
"curl "*/reset_authentication_token) echo '{"token":"renewed-token","token_expires_at":null}' ;;
"gpg "*--import*) cp "${*: -1}" /test/imported ;;
"gpg "*--export*) grep "${*: -1}" /test/imported ;;
"curl "*) cp "/test/downloads/${call##*/}" "${*: -2:1}" ;;
"npm "*) cp /stand-ins/cml "$4/bin/cml" ;;
"ubuntu-drivers install"*) cp /stand-ins/nvidia-smi /bin ;;
"sleep 10") [[ -d /var/lib/waagent ]] && cp /stand-ins/nvidia-smi /bin ;; # Azure's extension
"apt-get "*nvidia-container-toolkit) cp /stand-ins/nvidia-ctk /bin ;;
"uname -m") cat /test/architecture ;;
"systemctl is-system-running") echo stopping ;;
"systemctl list-jobs") cat /test/jobs ;;
"journalctl "*) cat /test/journal ;;
"config.sh "*) env -0 >/test/configuration ;;
agent)
  printf '%s\0' "$@" >/test/arguments
  env -0 >/test/environment
  # shellcheck source=/dev/null
  source /test/life
  exit
  ;;
esac
exit 0
