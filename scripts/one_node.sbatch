#!/bin/bash
# One node and no srun: plain python, which spawns a rank for each GPU (or RANKS_PER_NODE of them).
#
#   sbatch --gpus-per-node 4 --cpus-per-task 16 scripts/one_node.sbatch --config afm --override data.data_path train.h5
#
#SBATCH --job-name=unraster
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# B: above sends the warning to this shell, and exec puts python in its place.
exec python -m unraster train --resume auto --nproc_per_node "${RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}" "$@"
