# shellcheck shell=bash
# Sets up PATH and $RANDOM in the script's own bash, which reads this as BASH_ENV, after any login profile.
if [[ -n $MUSTER_BASH_ENV ]]; then BASH_ENV=$MUSTER_BASH_ENV; else unset BASH_ENV; fi
unset MUSTER_BASH_ENV
[[ ! -r ${BASH_ENV:-} ]] || source "$BASH_ENV"
[[ $PATH == "$MUSTER_SLURM/env/run/bin:"* ]] || PATH=$MUSTER_SLURM/env/run/bin:$PATH:$MUSTER_SLURM/env/run/spare

# Finds srun and the other commands even if the script has replaced PATH.
command_not_found_handle() {
  local folder
  for folder in "$MUSTER_SLURM"/env/run/{bin,spare}; do
    [[ ! -x $folder/$1 ]] || exec "$folder/$1" "${@:2}"
  done
  echo "$0: $1: command not found" >&2
  return 127
}

# If every node runs the script, give them the same random numbers. A subshell reseeds itself, so a script that uses
# $RANDOM in one gets a constant.
if [[ -e $MUSTER_SLURM/env/run/constant-random ]]; then
  unset RANDOM
  RANDOM=$((SLURM_JOB_ID % 32768))
elif [[ -e $MUSTER_SLURM/env/run/seeded-random ]]; then
  RANDOM=$SLURM_JOB_ID
fi
