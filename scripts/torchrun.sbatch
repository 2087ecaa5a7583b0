#!/bin/bash
# One node or many: srun starts a torchrun on each, which starts a rank for each GPU (or RANKS_PER_NODE of them).
# If a rank crashes, torchrun starts all ranks again, and they go on from the last checkpoint.
#
#   sbatch --nodes 2 --gpus-per-node 4 --cpus-per-task 16 scripts/torchrun.sbatch --config afm --override data.data_path train.h5
#
#SBATCH --job-name=unraster
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

ranks=${RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((SLURM_CPUS_PER_TASK > ranks ? SLURM_CPUS_PER_TASK / ranks : 1))}
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# Without --signals-to-handle, SLURM's warning would kill torchrun.
exec srun --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$ranks" --max-restarts 3 \
    --rdzv-backend c10d --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 12000))" --rdzv-id "$SLURM_JOB_ID" \
    --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGUSR1 \
    -m unraster train --resume auto "$@"
