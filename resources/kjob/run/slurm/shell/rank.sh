# shellcheck shell=bash
# Turns a rank that mpirun has started into a task of the step that $MUSTER_STEP describes.
export -n MUSTER_STEP
source "$MUSTER_SLURM/scripts/common.sh" || exit
source "$MUSTER_SLURM/scripts/mpi.sh"
source "$MUSTER_SLURM/scripts/node-calls.sh"
source "$MUSTER_SLURM/scripts/task.sh"
unset -v given
eval "$MUSTER_STEP"

register_process "-$$" || exit 143
describe_node
rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$PMIX_RANK}}
local_rank=${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$((rank - ranks[0]))}}
ranks[local_rank]=$rank
# The image's mpirun may belong to another MPI than the program does.
[[ -z $OMPI_COMM_WORLD_RANK ]] || variables+=("${no_mpich[@]}")
[[ -z $PMI_RANK ]] || variables+=("${no_open_mpi[@]}")
# Ranks start at different times, so one must not empty a file that another has written to.
[[ ${given[output]} == *%*t* && ${given[error]:-%t} == *%*t* ]] || open_mode=append
open_task_files "$rank"
task "$local_rank" "${given[label]}"
