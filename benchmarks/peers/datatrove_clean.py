"""datatrove's Gopher filters or its four MinHash stages, with their default settings. It runs in its own environment.

python datatrove_clean.py quality|near INPUT OUT TASKS
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter


def main(job, source, out, workers):
    def run(name, tasks, *steps):
        logs = f"{out}/logs/{name}"
        LocalPipelineExecutor(list(steps), tasks, min(tasks, workers), logs, start_method="fork").run()

    read, write = ParquetReader(source), ParquetWriter(f"{out}/kept")
    if job == "quality":
        # The document rules come first because they are cheaper, which is the faster order for datatrove.
        run("quality", workers, read, GopherQualityFilter(), GopherRepetitionFilter(), write)
        return
    signatures, buckets, removed = (f"{out}/{name}" for name in ("signatures", "buckets", "removed"))
    run("signatures", workers, read, minhash.MinhashDedupSignature(signatures))
    run("buckets", minhash.MinhashConfig().num_buckets, minhash.MinhashDedupBuckets(signatures, buckets))
    run("clusters", 1, minhash.MinhashDedupCluster(buckets, removed))
    run("filter", workers, read, minhash.MinhashDedupFilter(removed), write)


if __name__ == "__main__":
    main(*sys.argv[1:4], int(sys.argv[4]))
