# shellcheck shell=bash
# Checks the container options of Slurm, pyxis and Shifter. They are accepted only if they describe this container.

# Adds to $given the options that are set through environment variables.
read_container_variables() {
  local option each spank=_SLURM_SPANK_OPTION_pyxis_
  for option in $container_options; do
    [[ $option == container-* ]] || continue
    each=${option//-/_}
    for each in "PYXIS_${each^^}" {SLURM_SPANK_,}"$spank$each"; do
      [[ ${!each:-0} =~ ^(0|[nN]|[nN][oO]|[fF]alse|FALSE)$ ]] || : "${given[$option]:=${!each}}"
    done
  done
  : "${given[container]:=${SRUN_CONTAINER:-${SLURM_CONTAINER:-}}}" "${given[container-id]:=${SRUN_CONTAINER_ID:-}}"
}

# Fails, and sets $container_error, if an option in $given cannot be honoured.
check_container() {
  local option each mounts source target label=${given[container-name]%%:*}
  local fix="Put the image in the profile's template and its mounts in a volume bundle, and remove the option."
  for option in $never_a_container; do
    container_error="--$option needs a container of its own, and a Pod cannot start one. $fix"
    [[ -z ${given[$option]} ]] || return
  done
  if [[ -n ${given[container-image]} ]]; then
    container_error="--container-image names ${given[container-image]}, but this Pod runs $pod_image. $fix"
    [[ " $pod_image_names " == *" ${given[container-image]} "* ]] || return
    [[ -z $label ]] || : >"$run/container.${label//\//_}"
  elif [[ -n $label ]]; then
    container_error="--container-name names $label, which no step of this job has created. $fix"
    [[ -e $run/container.${label//\//_} ]] || return
  fi
  IFS=, read -r -a mounts <<<"${given[container-mounts]}"
  for each in "${mounts[@]}"; do
    IFS=: read -r source target _ <<<"$each"
    container_error="--container-mounts asks for $each, which this Pod does not have. Mount it with a volume bundle, and remove the option."
    [[ $source -ef ${target:-$source} || $source == umount || ($source == tmpfs && -w $target) ]] || return
  done
  container_error="--container-remap-root needs root, but this Pod runs as user $UID. Set runAsUser in the template, or remove the option."
  [[ -z ${given[container-remap-root]} ]] || ((UID == 0))
}
