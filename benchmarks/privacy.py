"""What decontamination and redaction find, and how fast they run.

ETL_BENCH_GSM8K names a folder with gsm8k-test.jsonl.zst and gsm8k-train.jsonl.zst. ETL_BENCH_PERSONAL names a JSON
Lines file whose rows have `text` and `spans`, each with `kind`, `start` and `end`. A measure without its files is left
out.
"""

import os
import random
import string
from pathlib import Path

import pyarrow as pa

from benchmarks.clean import texts_in, write_files
from benchmarks.corpus import corpus, repeated
from benchmarks.harness import report, run_job, scratch
from benchmarks.pages import read_rows
from etl.text.redact.fields import Redactor

LABELS = {"email": "EMAIL_ADDRESS", "ip": "IP_ADDRESS", "phone": "PHONE_NUMBER"}
# Each `{}` becomes random letters and digits. The last two have no name or prefix to go by.
SECRETS = (
    "GITHUB_TOKEN=ghp_{}", "export HF_TOKEN=hf_{}", 'OpenAI(api_key="sk-{}")', "stripe.api_key = 'sk_live_{}'",
    "Authorization: Bearer {}", "postgres://app:{}@db.internal/shop", '{{"client_secret": "{}"}}', "password: {}",
    "curl -u admin:{} localhost", "and the key is {}",
)  # fmt: skip


def share_rejected(texts, *flags):
    rows = run_job("clean", write_files(scratch("planted"), texts), *flags)[1]["rows"]
    return 100 * rows["rejected"].get("contaminated", 0) / rows["read"]


def decontamination(folder):
    test, train = folder / "gsm8k-test.jsonl.zst", folder / "gsm8k-train.jsonl.zst"
    rng, prose = random.Random(0), texts_in(corpus() / "en")

    def planted(question):
        """Every twelfth word is changed."""
        words = ["other" if place % 12 == 11 else word for place, word in enumerate(question.split())]
        return f"{rng.choice(prose)}\n{' '.join(words)}\n{rng.choice(prose)}"

    # One clean text, since a job that rejects every row fails.
    edited = [*(planted(row["question"]) for row in read_rows(test)), prose[0]]
    others = [f"{row['question']}\n{row['answer']}" for row in read_rows(train)]
    for method in ("overlap", "13-gram"):
        flags = ["--decontaminate", test, "--decontaminate-method", method]
        found = min(100, share_rejected(edited, *flags) * len(edited) / (len(edited) - 1))
        lost = share_rejected(others, *flags)
        goal = {"target": "98%, and under 0.1%", "met": found >= 98 and lost < 0.1} if method == "overlap" else {}
        report(f"GSM8K by {method}", edited_removed_percent=found, training_removed_percent=f"{lost:.3f}", **goal)
    run, summary, _ = run_job("clean", repeated(10), "--decontaminate", test)
    report("Decontaminating 1 GB", seconds=run.seconds, rejected=summary["rows"]["rejected"])


def recall(kind, cases):
    """`cases` are texts, each with the value in it that must go."""
    texts = Redactor([kind]).text(pa.array([text for text, _ in cases]))[0].to_pylist()
    gone = sum(value not in text for text, (_, value) in zip(texts, cases, strict=True))
    report(f"Redacting {kind}", values=len(cases), recall_percent=100 * gone / len(cases))


def redaction(path):
    rows = list(read_rows(path))
    for kind, label in LABELS.items():
        spans = [(row["text"], span) for row in rows for span in row["spans"] if span["kind"] == label]
        recall(kind, [(text, text[span["start"] : span["end"]]) for text, span in spans])
        without = [row["text"] for row in rows if all(span["kind"] != label for span in row["spans"])]
        _, changed = Redactor([kind]).text(pa.array(without))
        report(f"Texts without {kind}", texts=len(without), changed=int(changed.sum()))


def main():
    if folder := os.environ.get("ETL_BENCH_GSM8K"):
        decontamination(Path(folder))
    if path := os.environ.get("ETL_BENCH_PERSONAL"):
        redaction(path)
    rng = random.Random(0)
    values = ["".join(rng.choices(string.ascii_letters + string.digits, k=40)) for _ in range(50 * len(SECRETS))]
    recall("secret", [(SECRETS[n % len(SECRETS)].format(value), value) for n, value in enumerate(values)])
    for kinds in ("email,ip", "email,ip,secret,phone"):
        run, summary, _ = run_job("clean", repeated(10), "--redact", kinds)
        report(f"--redact {kinds} on 1 GB", seconds=run.seconds, counts=summary["counts"])
