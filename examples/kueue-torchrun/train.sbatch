#!/bin/bash
#SBATCH --job-name=train
#SBATCH --partition=gpu
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:2
#SBATCH --mem=32G
#SBATCH --time=1:00:00
set -e

program='
import os, torch, torch.distributed as dist
dist.init_process_group("nccl")
one = torch.ones(1, device=int(os.environ["LOCAL_RANK"]))
dist.all_reduce(one)
print(f"rank {dist.get_rank()} counts {one.item():.0f} GPUs")
dist.destroy_process_group()
'
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(srun --nodes=1 --ntasks=1 -w "$head" hostname --ip-address)

srun torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="$SLURM_GPUS_ON_NODE" \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$address:29500" \
  --no-python python -c "$program"
