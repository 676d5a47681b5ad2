"""datatrove with the settings of its FineWeb example. It runs in its own environment.

python datatrove_web.py extract|rules INPUT.parquet    prints JSON
python datatrove_web.py pipeline FOLDER OUT TASKS      without the URL and language filters, which download files
"""

import json
import sys
import time

import pyarrow.parquet as pq
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import ParquetReader, WarcReader
from datatrove.pipeline.writers import ParquetWriter
from datatrove.utils.hashing import HashConfig


def c4():
    return filters.C4QualityFilter(filter_no_terminal_punct=False)


def extract(source):
    """In this process, so with no timeout and without the cost of datatrove's sandbox."""
    pages, extractor = pq.read_table(source)["html"].to_pylist(), Trafilatura(favour_precision=True)
    extractor.extract("<p>This loads the library.</p>")
    began = time.process_time()
    texts = [extractor.extract(page) for page in pages]
    print(json.dumps({"seconds": time.process_time() - began, "texts": texts}))


def rules(source):
    """What each set of rules leaves of each text: null where it rejects."""

    def left(rule, text):
        document = Document(text, "0")
        return document.text if rule.filter(document) is True else None

    texts = pq.read_table(source)["text"].to_pylist()
    sets = {"c4": c4(), "fineweb": filters.FineWebQualityFilter()}
    print(json.dumps({name: [left(rule, text) for text in texts] for name, rule in sets.items()}))


def pipeline(source, out, workers):
    def run(name, tasks, *steps):
        logs = f"{out}/logs/{name}"
        LocalPipelineExecutor(list(steps), tasks, min(tasks, workers), logs, start_method="fork").run()

    workers = int(workers)
    names = ("filtered", "signatures", "buckets", "removed", "kept")
    filtered, signatures, buckets, removed, kept = (f"{out}/{name}" for name in names)
    config = minhash.MinhashConfig(hash_config=HashConfig(hash_fc="sha1", precision=64))
    judges = [filters.GopherRepetitionFilter(), filters.GopherQualityFilter(), c4(), filters.FineWebQualityFilter()]
    run("filter", workers, WarcReader(source), Trafilatura(favour_precision=True), *judges, ParquetWriter(filtered))
    run("signatures", workers, ParquetReader(filtered), minhash.MinhashDedupSignature(signatures, config=config))
    run("buckets", config.num_buckets, minhash.MinhashDedupBuckets(signatures, buckets, config=config))
    run("clusters", 1, minhash.MinhashDedupCluster(buckets, removed, config=config))
    last = [minhash.MinhashDedupFilter(removed), PIIFormatter(), ParquetWriter(kept)]
    run("write", workers, ParquetReader(filtered), *last)


if __name__ == "__main__":
    {"extract": extract, "rules": rules, "pipeline": pipeline}[sys.argv[1]](*sys.argv[2:])
