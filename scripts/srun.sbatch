#!/bin/bash
# One node or many: each of srun's tasks is a rank.
#
#   sbatch --nodes 2 --gpus-per-node 4 --ntasks-per-node 4 scripts/srun.sbatch --config afm --override data.data_path train.h5
#
#SBATCH --job-name=unraster
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Some releases of srun do not take --cpus-per-task from the job.
exec srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python -m unraster train --resume auto "$@"
