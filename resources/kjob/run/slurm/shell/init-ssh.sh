# shellcheck shell=sh
# Finds out whether the job can use OpenSSH, and writes the /etc/passwd that OpenSSH needs. An init container runs this
# in the job's own image, as the job's user.
set -eu
slurm=${0%/*/*}
ssh=$slurm/ssh
umask 022
uid=$(id -u) gid=$(id -g)

# ssh and sshd refuse a user who has no entry. Logins go to a second name for the same user, because the image's own
# entry may be locked or have no shell.
{
  [ ! -r /etc/passwd ] || grep "" /etc/passwd || true
  id -un >/dev/null 2>&1 || echo "user:*:$uid:$gid::${HOME:-/}:/bin/sh"
  id sshd >/dev/null 2>&1 || echo "sshd:*:65533:65533::/:/bin/false"
  echo "slurm-login:*:$uid:$gid::/:/bin/sh"
} >"$slurm/users/passwd"

# As root, sshd confines each connection with setgid, setuid and chroot: the capabilities 6, 7 and 18.
can_confine() {
  while read -r key value; do [ "$key" != CapEff: ] || capabilities=0x$value; done </proc/self/status
  [ $((capabilities & 0x400c0)) -eq $((0x400c0)) ] && ! grep -qs deny /proc/self/setgroups
}

PATH=$PATH:/usr/sbin:/usr/local/sbin:/sbin
rm -f "$ssh/usable" "$ssh/unusable"
if ! command -v sshd >/dev/null || ! command -v ssh >/dev/null; then
  echo "The image has no OpenSSH. Add the packages openssh-server and openssh-client (openssh-clients on Red Hat) to it." >"$ssh/unusable"
elif [ ! -e "$slurm/key/client" ]; then
  echo "The run has no SSH key, because its user may not create Secrets. Grant \`create\` on secrets." >"$ssh/unusable"
elif [ "$uid" -eq 0 ] && ! can_confine; then
  echo "As root, OpenSSH needs the capabilities SETUID, SETGID and SYS_CHROOT. Add them in the template, or set runAsUser." >"$ssh/unusable"
else
  : >"$ssh/usable"
fi
