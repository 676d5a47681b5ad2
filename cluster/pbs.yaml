type: pbs
jobs: [2, 20]

# Every other key goes to dask_jobqueue.PBSCluster unchanged.
cores: 16
memory: 32GB
walltime: "01:00:00"
# queue: regular
# account: my-project
# resource_spec: select=1:ncpus=16:mem=32GB  # where the site wants another form
# interface: ib0
