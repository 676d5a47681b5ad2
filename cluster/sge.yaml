type: sge
jobs: 8

# Every other key goes to dask_jobqueue.SGECluster unchanged.
cores: 16
memory: 32GB
walltime: "01:00:00"
# SGE reserves only what these two ask for, and each site names its own resources.
resource_spec: h_vmem=2G
job_extra_directives: ["-pe smp 16"]
# queue: all.q
