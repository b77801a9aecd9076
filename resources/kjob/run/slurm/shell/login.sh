# shellcheck shell=bash
# Runs every command that arrives through sshd, in the job's environment, which sshd has cleared.
# The names of its variables start with MUSTER_, so that they shadow none of the user's.
export -n PATH HOME USER LOGNAME SHELL MAIL
while IFS= read -r -d '' MUSTER_EACH; do export "${MUSTER_EACH?}" 2>/dev/null; done <"${0%/*/*}/ssh/private/environment"
MUSTER_COMMAND=${SSH_ORIGINAL_COMMAND:-}
unset SSH_ORIGINAL_COMMAND SSH_CLIENT SSH_CONNECTION
cd "${HOME:-/}" 2>/dev/null || :

case $MUSTER_COMMAND in
  '') exec "$BASH" ;;
  muster-script)
    MUSTER_COMMAND='' MUSTER_INDEX=0
    while MUSTER_EACH=MUSTER_SCRIPT_$((MUSTER_INDEX++)) && [[ -n ${!MUSTER_EACH} ]]; do
      MUSTER_COMMAND+=${!MUSTER_EACH}
      unset -v "$MUSTER_EACH"
    done
    eval "$MUSTER_COMMAND"
    ;;
  sftp-server)
    MUSTER_EACH=$(PATH=$PATH:/usr/sbin type -P sshd)
    PATH=${MUSTER_EACH%/*/*}/libexec:$PATH:/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh exec sftp-server
    ;;
  *) exec "$BASH" --norc -c "$MUSTER_COMMAND" ;;
esac
