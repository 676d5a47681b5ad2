#!/usr/bin/env bash
# Runs the driver as a batch job too, so that it outlives your login. From an activated environment:
#   sbatch cluster/driver.sbatch tokenize corpus/ -o tokens --tokenizer ./model --cluster cluster/slurm.yaml
# If it reaches its own wall time, submit the same line again: it resumes.
#SBATCH --job-name=etl-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=24:00:00
# Two minutes' warning lets the driver cancel its workers' jobs.
#SBATCH --signal=B:TERM@120

# Slurm would pass this job's own limits on to the jobs that it submits.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK
exec etl "$@"
