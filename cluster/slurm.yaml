# etl tokenize corpus/ -o tokens --tokenizer ./model --cluster cluster/slurm.yaml
type: slurm
# How many batch jobs to keep. A range such as [2, 20] grows with the work and shrinks when there is none.
jobs: 8
# resources: {GPU: 1} # what each worker has, for steps that ask; see docs/clusters.md

# Every other key goes to dask_jobqueue.SLURMCluster unchanged.
cores: 16            # for each job; it starts one worker for each core
memory: 32GB         # for each job; 1 GB a core is the least that is comfortable
walltime: "01:00:00" # a job that reaches it is replaced, so short jobs are fine and start sooner
# queue: compute
# account: my-project
# interface: ib0                   # the network on which nodes reach the driver
# local_directory: /scratch/local  # by default $SLURM_TMPDIR, $TMPDIR or /tmp on each node
# log_directory: logs              # by default, workers' logs are kept only after an error
# job_extra_directives: ["--qos=low"]
# job_script_prologue: ["module load python"]
