"""datatrove with the settings of its FineWeb example. It runs in its own environment.

python datatrove_web.py extract|rules INPUT.parquet    prints JSON
python datatrove_web.py pipeline FOLDER OUT TASKS      without the URL and language filters, which download files
python datatrove_web.py tokens FOLDER OUT TASKS LANGUAGE_MODEL TOKENIZER    with languages, and on to shuffled tokens
"""

import json
import sys
import time
from functools import partial

import pyarrow.parquet as pq
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import ParquetReader, WarcReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger
from datatrove.pipeline.writers import ParquetWriter
from datatrove.utils.hashing import HashConfig
from datatrove.utils.lid import FT176LID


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


def run(out, workers, name, tasks, *steps):
    LocalPipelineExecutor(list(steps), tasks, min(tasks, workers), f"{out}/logs/{name}", start_method="fork").run()


def clean(source, out, workers, first_filters, last_step):
    filtered, signatures, buckets, removed = (
        f"{out}/{name}" for name in ("filtered", "signatures", "buckets", "removed")
    )
    config = minhash.MinhashConfig(hash_config=HashConfig(hash_fc="sha1", precision=64))
    judges = [filters.GopherRepetitionFilter(), filters.GopherQualityFilter(), c4(), filters.FineWebQualityFilter()]
    extracting = [WarcReader(source), Trafilatura(favour_precision=True)]
    stage = partial(run, out, workers)
    stage("filter", workers, *extracting, *first_filters, *judges, ParquetWriter(filtered))
    stage("signatures", workers, ParquetReader(filtered), minhash.MinhashDedupSignature(signatures, config=config))
    stage("buckets", config.num_buckets, minhash.MinhashDedupBuckets(signatures, buckets, config=config))
    stage("clusters", 1, minhash.MinhashDedupCluster(buckets, removed, config=config))
    stage("write", workers, ParquetReader(filtered), minhash.MinhashDedupFilter(removed), PIIFormatter(), last_step)


def pipeline(source, out, workers):
    clean(source, out, int(workers), [], ParquetWriter(f"{out}/kept"))


def tokens(source, out, workers, language_model, tokenizer):
    """The last pass tokenizes what it keeps, so the clean text is not written. The merger shuffles across files."""
    FT176LID.MODEL_URL = language_model
    unmerged = f"{out}/unmerged"
    tokenize = DocumentTokenizer(unmerged, tokenizer, eos_token="<|endoftext|>", seed=0)
    clean(source, out, int(workers), [filters.LanguageFilter("en")], tokenize)
    run(out, 1, "merge", 1, DocumentTokenizerMerger(unmerged, f"{out}/tokens", "tokens", seed=0))


if __name__ == "__main__":
    {"extract": extract, "rules": rules, "pipeline": pipeline, "tokens": tokens}[sys.argv[1]](*sys.argv[2:])
