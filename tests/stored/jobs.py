"""The jobs whose outputs are stored. Each function writes a job's inputs under a folder, and describes the job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from PIL import Image

from tests import commands
from tests.images.site import encoded, scene
from tests.support import documents, run_etl, write_jsonl

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}<|end|>{% endfor %}"
    "{{ '[assistant]\n' if add_generation_prompt }}"
)
QUESTION = "A farmer sells twelve pears each morning and nine plums each evening, so how many fruits go in one week?"
SOURCES = """\
sources:
  web:  {inputs: web.jsonl, split_size: 6kB, clean: {min_chars: 60}}
  code: {inputs: code.jsonl, split_size: 6kB, text_column: content}
"""
WEIGHTED_SOURCES = """\
sources:
  web:  {inputs: web.jsonl, weight: 0.4, split_size: 6kB, clean: {min_chars: 60}}
  code: {inputs: code.jsonl, weight: 0.6, split_size: 6kB, text_column: content, max_repeats: 3}
clean: {dedup: exact, decontaminate: [test.jsonl]}
tokens: 6000
tokenize: {tokenizer: ./tokenizer, layout: best-fit, max_length: 128, shuffle: true, validation: 0.1}
"""
CHAT_SOURCES = """\
sources:
  plain:  {inputs: plain.jsonl, weight: 2, split_size: 6kB}
  alpaca: {inputs: alpaca.jsonl, weight: 1, split_size: 6kB}
clean: {dedup: exact}
tokens: 4000
tokenize: {tokenizer: ./tokenizer, chat: true, chat_template: chat.jinja, layout: ragged, max_length: 200}
"""
PHASES = """\
sources:
  web:
    inputs: web.jsonl
    split_size: 6kB
    clean: {min_chars: 60, score: ./scorer, min_score: 0.01}
    select: {by: score, top: 0.6, repeats: [1, 2]}
  code: {inputs: code.jsonl, split_size: 6kB, text_column: content}
clean: {dedup: exact}
mixes:
  main:   {tokens: 2000, weights: {web: 0.5, code: 0.5}}
  anneal: {tokens: 400, weights: {code: 1}, not_in: main}
tokenize: {tokenizer: ./tokenizer, layout: best-fit, max_length: 128, shuffle: true}
"""
IN_PLACE = """\
sources:
  web:  {inputs: web.jsonl, weight: 0.6, split_size: 6kB}
  code: {inputs: code.jsonl, weight: 0.4, split_size: 6kB, text_column: content}
tokens: 4000
tokenize: {tokenizer: ./tokenizer, layout: best-fit, max_length: 128, shuffle: true}
"""
STEP = """\
def score(rows, *, least):
    rows = rows.assign(score=(rows["text"].str.len() / 100).astype("float32"))
    return rows[rows["score"] >= least]
"""


@dataclass
class Job:
    command: list
    """Its arguments, without `-o`."""
    killed_in: str = "out"
    """The output in which the second run is killed."""
    killed_after: str = "data"
    """The step of the commit protocol after which it is killed."""
    spare: bool = True
    """Whether that step passes once before the kill."""
    before: Callable | None = None
    """Makes what the command builds on. It gets a function that runs a command into the job's output, or another."""


def _common(job, folder):
    command = commands.prepare(job, folder, folder / "tokenizer")
    return Job(command, killed_after="receipt" if job == "sample-file" else "data", spare=job != "pack")


def _texts(path, count=100, seed=0):
    """Some rows have no text, and some repeat the first."""
    texts = documents(count, seed, words=(5, 60))
    rows = [row for start in range(0, count, 20) for row in (*texts[start : start + 20], {"text": None}, texts[0])]
    return write_jsonl(path, rows)


def _conversations(folder):
    pairs = list(zip(documents(90, 3, words=(3, 20)), documents(90, 4, words=(3, 20)), strict=True))
    turns = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in [*pairs[:60], pairs[0]]]
    turns.insert(5, [{"role": "narrator", "content": "Once."}])
    write_jsonl(folder / "alpaca.jsonl", [{"instruction": q, "input": "", "output": a} for q, a in pairs[60:]])
    (folder / "chat.jinja").write_text(TEMPLATE)
    return write_jsonl(folder / "plain.jsonl", [{"messages": each} for each in turns])


def _recipe(text, killed_in, folder):
    web = [*documents(80, words=(5, 60)), f"Homework. {QUESTION} Thanks."]
    web[10] += " Write to ada@example.org for more."
    write_jsonl(folder / "web.jsonl", web)
    write_jsonl(
        folder / "code.jsonl", [{"content": row} for row in [max(web, key=len), *documents(40, 1, words=(5, 60))]]
    )
    write_jsonl(folder / "test.jsonl", [{"question": QUESTION}])
    if "filters.py" in text:
        (folder / "filters.py").write_text(STEP)
    (folder / "recipe.yaml").write_text(text)
    if killed_in == "mix":
        return Job(["run", folder / "recipe.yaml"], "out/mix")
    return Job(["run", folder / "recipe.yaml"], f"out/{killed_in}", "receipt", spare=False)  # it may have one part


def _phases(folder):
    """With a fitted scorer, its results in the pool, and a `clean/` that points to the text of the sources."""
    texts = documents(60, 2, words=(5, 60))
    labels = write_jsonl(folder / "labels.jsonl", [{"text": text, "y": len(text) > 150} for text in texts])
    run_etl("fit", labels, "-o", folder / "scorer", "--label", "y")
    return _recipe(PHASES, "main/tokens", folder)


def _passages(folder):
    texts = [f"{text} {QUESTION}" for text in documents(100, words=(5, 60))]
    rows = write_jsonl(folder / "a.jsonl", [*texts, {"text": None}])
    return Job(["clean", rows, "--split-size", "6kB", "--dedup-passages", 100])


def _chat_recipe(folder):
    _conversations(folder)
    (folder / "recipe.yaml").write_text(CHAT_SOURCES)
    return Job(["run", folder / "recipe.yaml"], "out/clean", "receipt", spare=False)


def _chat(flags, folder, **options):
    chat = ["--chat", "--chat-template", folder / "chat.jinja", "--tokenizer", folder / "tokenizer"]
    return Job(["tokenize", _conversations(folder), "--split-size", "4kB", *chat, *flags], **options)


def _default_layout(folder):
    return Job(["tokenize", _texts(folder / "a.jsonl"), "--split-size", "4kB", "--tokenizer", folder / "tokenizer"])


def _mix(folder):
    inputs = [_texts(folder / "a.jsonl"), _texts(folder / "b.jsonl", 20, seed=1), "--split-size", "4kB"]
    shares = ["--weights", "0.5,0.5", "--max-repeats", "1,4", "--tokens", 4000]
    return Job(["sample", *inputs, *shares, "--tokenizer", folder / "tokenizer"])


def _part_size(folder):
    inputs = [_texts(folder / "a.jsonl", 160), "--split-size", "2kB"]
    return Job(["clean", *inputs, "--min-chars", 60, "--format", "jsonl", "--part-size", "6kB"])


def _signatures(folder):
    return Job(["clean", _texts(folder / "a.jsonl"), "--split-size", "4kB", "--dedup", "near", "--keep-signatures"])


def _against(folder):
    earlier = _signatures(folder).command
    rows = [*documents(30, 1, words=(5, 60)), *documents(10, words=(5, 60)), *documents(50, 2, words=(5, 60))]
    inputs = [write_jsonl(folder / "b.jsonl", rows), "--split-size", "4kB"]

    def before(run):
        if not (folder / "earlier").exists():
            run(earlier, folder / "earlier")

    return Job(["clean", *inputs, "--dedup", "near", "--against", folder / "earlier"], before=before)


def _retry_failed(folder):
    """The first run misses most pictures, of which all but one are there for the second."""
    command = [*commands.prepare("images", folder, None), "--samples-per-shard", 3]

    def before(run):
        late = [path for path in (folder / "pictures").iterdir() if int(path.stem) > 5]
        for path in late:
            path.rename(folder / path.name)
        run(command)
        for path in late:
            (folder / path.name).rename(path)

    return Job([*command, "--retry-failed", "not_found"], before=before)


def _image_dedup(folder):
    """Every fourth picture is a smaller copy of the one before."""
    (folder / "photos").mkdir()
    for number in range(16):
        is_copy = number % 4 == 3
        picture = scene(number - is_copy).resize((64, 48), Image.Resampling.LANCZOS)
        (folder / f"photos/{number:02d}.jpg").write_bytes(encoded(picture, scale=0.9 if is_copy else 1))
    return Job(["images", folder / "photos", "--dedup", "near", "--samples-per-shard", 3, "--rows-per-task", 4])


def _shuffled_reshard(folder):
    return Job([*commands.prepare("reshard-many", folder, None), "--shuffle", "--seed", 3])


_STEP = "step: {function: filters.py:score, adds: {score: float32}, least: 0.8}\n"
_RAGGED = "tokenize: {tokenizer: ./tokenizer, layout: ragged, max_length: 512}\n"
JOBS = {
    **{job: partial(_common, job) for job in (*commands.JOBS, "megatron", "select")},
    "against": _against,
    "chat": partial(_chat, ["--layout", "best-fit", "--max-length", 256], killed_after="staging"),
    "chat-default-layout": partial(_chat, []),
    "default-layout": _default_layout,
    "image-dedup": _image_dedup,
    "mix": _mix,
    "part-size": _part_size,
    "passages": _passages,
    "recipe": partial(_recipe, WEIGHTED_SOURCES, "mix"),
    "recipe-chat": _chat_recipe,
    "recipe-default-layout": partial(_recipe, SOURCES + "tokenize: {tokenizer: ./tokenizer}\n", "tokens"),
    "recipe-in-place": partial(_recipe, IN_PLACE, "tokens"),
    "recipe-phases": _phases,
    "recipe-redact": partial(_recipe, SOURCES + "clean: {redact: email}\n" + _RAGGED, "clean"),
    "recipe-step": partial(_recipe, SOURCES + _STEP, "clean"),
    "reshard-shuffled": _shuffled_reshard,
    "retry-failed": _retry_failed,
    "signatures": _signatures,
}
