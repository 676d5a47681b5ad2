"""A recipe on a crawl, built once and then rebuilt after a new threshold. Start-up is left out of all times."""

import json
import time

import fasttext

import etl
from benchmarks.harness import made, report, scratch
from benchmarks.tokenize import GPT2, tokenizer_folder
from benchmarks.web import PAGES, WORKERS, crawl_folder


def train(crawl, path):
    """A classifier with the dimensions and the word pairs of DCLM's. It tells long pages from short ones."""
    texts = etl.read(crawl / "sample").pipe(etl.extract_text)["text"].compute()
    middle, lines = texts.str.len().median(), scratch("classifier.txt")
    labelled = (f"__label__{'hq' if len(text) > middle else 'cc'} {' '.join(text.split())}\n" for text in texts)
    lines.write_text("".join(labelled), encoding="utf-8")
    model = fasttext.train_supervised(str(lines), dim=100, wordNgrams=2, bucket=200_000, thread=1, verbose=0)
    model.save_model(str(path))


def main():
    crawl = crawl_folder()
    classifier = made("classifier.bin", lambda path: train(crawl, path))
    clean, select = {"preset": "fineweb", "score": str(classifier), "min_score": 0.1}, {"by": "score", "top": 0.8}
    web = {"inputs": str(crawl / "sample"), "clean": clean, "select": select}
    tokenize = {"tokenizer": str(tokenizer_folder(GPT2)), "layout": "best-fit", "max_length": 2048, "shuffle": True}
    file = scratch("rebuild.yaml")

    def seconds(out):
        file.write_text(json.dumps({"sources": {"web": web}, "tokenize": tokenize}))
        began = time.perf_counter()
        etl.run_recipe(file, out, rebuild=True, progress=False)
        return time.perf_counter() - began

    with etl.cluster(workers=WORKERS):
        seconds(scratch("rebuild-start"))  # which starts the workers, and loads the models
        web["inputs"], out = str(crawl / "all"), scratch("rebuild")
        first = seconds(out)
        for name, block, value in (("top", select, 0.7), ("min_score", clean, 0.2)):
            block[name] = value
            again = seconds(out)
            report(
                f"A recipe on {PAGES:,} pages, rebuilt after a new {name}",
                first_s=first,
                again_s=again,
                share=again / first,
                target="at most a third",
                met=3 * again <= first,
            )
