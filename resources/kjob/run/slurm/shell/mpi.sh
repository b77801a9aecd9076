# shellcheck shell=bash
# Connects Open MPI and MPICH to the job's nodes, and starts the ranks of an MPI step.

# These variables make an undetected MPI program fail, instead of running each task as a separate job of one rank.
# Open MPI prints the value in its error. It gets two variables, because a task may override one.
no_mpich=(PMI_FD=9999)
no_open_mpi=(OMPI_MCA_{pml,coll}"=mpi-needs-srun--mpi=pmix")

# Writes host files whose names start with $1, from lines of a host and its slots. Sets $host_files to the variables
# that name them: Open MPI 4's, Open MPI 5's and MPICH's.
write_host_files() {
  local host slots
  while read -r host slots; do
    echo "$host slots=$slots" >&4
    echo "$host:$slots"
  done 4>"$1.openmpi" >"$1.mpich"
  host_files=({OMPI_MCA_orte,PRTE_MCA_prte}"_default_hostfile=$1.openmpi" "HYDRA_HOST_FILE=$1.mpich")
}

# Prints each node of the job with its slots, from a SLURM_TASKS_PER_NODE such as `4(x2),3`.
print_job_slots() {
  local each times index=0
  for each in ${SLURM_TASKS_PER_NODE//,/ }; do
    [[ $each =~ x([0-9]+) ]] && times=${BASH_REMATCH[1]} || times=1
    while ((times--)); do set_host $((index++)) && echo "$host ${each%%(*}"; done
  done
}

# Sets $mpi_variables, which make the image's mpirun start its daemons through the command muster-rsh.
describe_mpi() {
  local rsh=$run/bin/muster-rsh
  write_host_files "$run/hosts" < <(print_job_slots)
  mpi_variables=(
    "${host_files[@]}" {OMPI,PRTE}"_MCA_plm=^slurm" {OMPI_MCA_plm_rsh,PRTE_MCA_plm_ssh}_{"agent=$rsh",no_tree_spawn=1}
    HYDRA_LAUNCHER=rsh "HYDRA_LAUNCHER_EXEC=$rsh" I_MPI_HYDRA_BOOTSTRAP=rsh "I_MPI_HYDRA_BOOTSTRAP_EXEC=$rsh"
  )
}

# Succeeds if the tasks could be MPI ranks. A launcher such as mpirun sets up MPI by itself.
may_use_mpi() {
  [[ ${given[mpi]:-${SLURM_MPI_TYPE:-}} != none && " $mpi_launchers $mpi_daemons " != *" ${command[0]##*/} "* ]] && ((tasks > 1))
}

# Succeeds if --mpi, the script's modules, the program's libraries or a Python program's imports show that it uses MPI.
uses_mpi() {
  local each imports='(^|[^[:alnum:]_])(from|import) +mpi4py'
  may_use_mpi && [[ -z ${given[multi-prog]} ]] || return
  if [[ ${given[mpi]:-${SLURM_MPI_TYPE:-}} == pmi* || -n $loads_mpi ]] && { ((job_nodes == 1)) || [[ -n $has_ssh ]]; }; then
    type -P mpirun >/dev/null && return
  fi
  each=$(type -P -- "${command[0]}") || each=${command[0]}
  [[ -f $each ]] && grep -qsaE 'libmpi(ch|fort|_[a-z0-9_]+)?\.so' -- "$each" && return
  for each in "${command[@]}"; do
    [[ $each == mpi4py || $each =~ $imports ]] && return
    [[ $each == *.py && -f $each ]] && grep -qsE '^(from|import) mpi4py' -- "$each" && return
  done
  return 1
}

# Prints each node of the step with its slots.
print_step_slots() {
  local index
  for index in "${!members[@]}"; do
    set_host "${members[index]}"
    [[ -n $has_ssh ]] || host=localhost
    echo "$host $((tasks / nodes + (index < tasks % nodes)))"
  done
}

# Fails the job if mpirun cannot start the step.
check_mpirun() {
  local advice="If the tasks need not communicate, write srun --mpi=none."
  if [[ -z $has_ssh && (-n $on_every_node || ${members[*]} != "$node") ]]; then
    explain_missing_ssh
    abort "An MPI program cannot span nodes without OpenSSH. $why_no_ssh $advice"
  fi
  type -P mpirun >/dev/null || abort "srun needs mpirun on PATH to start an MPI program. $advice"
}

# Starts the tasks through the image's mpirun, because without Slurm's PMI they could not connect to each other.
start_ranks() {
  local state settings
  write_host_files "$run/$$.hosts" < <(print_step_slots)
  state=$(declare -p "${step_state[@]}" placement command)
  settings=("${host_files[@]}" {OMPI,PRTE}"_MCA_ras=^slurm" "SLURM_STEP_ID=$step" "MUSTER_STEP=$state")
  if [[ -n $cyclic ]]; then
    sed -i 's/:.*//' "$run/$$.hosts.mpich" # MPICH goes round the list, one slot at a time
    settings+=({OMPI_MCA_rmaps_base,PRTE_MCA_rmaps_default}_mapping_policy=node)
  fi
  set -m
  launch "${#settings[@]}" "${settings[@]}" mpirun -n "$tasks" "$BASH" -p "$MUSTER_SLURM/scripts/rank.sh" <&0 &
  set +m
  groups+=($!)
}
