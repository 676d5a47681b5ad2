type: lsf
jobs: 8

# Every other key goes to dask_jobqueue.LSFCluster unchanged.
cores: 16
memory: 32GB
walltime: "01:00" # hours and minutes
lsf_units: mb     # the site's LSF_UNIT_FOR_LIMITS
use_stdin: true   # submit with `bsub < script`
# queue: normal
# project: my-project
