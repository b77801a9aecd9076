# shellcheck shell=bash
# Read by the script's own bash before its first line, and after a login shell's profile.
if [[ -n $MUSTER_BASH_ENV ]]; then BASH_ENV=$MUSTER_BASH_ENV; else unset BASH_ENV; fi
unset MUSTER_BASH_ENV
[[ ! -r ${BASH_ENV:-} ]] || source "$BASH_ENV"
[[ $PATH == "$MUSTER_SLURM/env/run/bin:"* ]] || PATH=$MUSTER_SLURM/env/run/bin:$PATH:$MUSTER_SLURM/env/run/spare

# For a script that sets a PATH of its own.
command_not_found_handle() {
  local folder
  for folder in "$MUSTER_SLURM"/env/run/{bin,spare}; do
    [[ ! -x $folder/$1 ]] || exec "$folder/$1" "${@:2}"
  done
  echo "$0: $1: command not found" >&2
  return 127
}

# Every node draws the same numbers. A subshell seeds itself anew, so a script that draws in one gets a constant.
if ((SLURM_JOB_NUM_NODES > 1)); then
  if (source "$MUSTER_SLURM/scripts/settings.sh" && [[ -n $one_draw ]]); then
    unset RANDOM
    RANDOM=$((SLURM_JOB_ID % 32768))
  else
    RANDOM=$SLURM_JOB_ID
  fi
fi
