from importlib import import_module

import pytest

import etl
from etl.cli.running import modules_for_languages
from etl.jobs.clean import clean_stages
from etl.jobs.clean_options import CleanOptions
from tests.prose import english
from tests.support import write_jsonl
from tests.text.marks import frame_of, marked

RULES = "--rules gopher,c4,fineweb"
LAST = "--redact email,ip --dedup near --threshold 0.75"


@pytest.mark.parametrize(
    ("own", "flags"),
    [
        ({}, f"--extract fast --language en {RULES} {LAST}"),
        (
            {"extract": "trafilatura", "language": "none", "redact": ["none"], "dedup": "exact"},
            f"--extract trafilatura {RULES} --dedup exact",
        ),
        ({"language": "de"}, f"--extract fast --language de {RULES} {LAST}"),
        (
            {"language_model": "lid.bin", "rules": "none", "redact": "phone", "threshold": 0.9},
            "--extract fast --language en --language-model lid.bin --min-language-score 0.65 --redact phone "
            "--dedup near --threshold 0.9",
        ),
    ],
    ids=["plain", "steps", "german", "limits"],
)
def test_the_preset_is_flags_that_can_each_be_overridden(own, flags):
    assert CleanOptions.of({"preset": "fineweb", **own}).as_flags() == flags


def test_the_preset_extracts_nothing_from_text():
    assert "extract" not in CleanOptions.of({"preset": "fineweb"}, ["url", "text"]).flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "Pass --extract fast"),
        ({"preset": "dolma"}, "--preset takes fineweb"),
        ({"against": ["old"]}, "--against has no effect without --dedup"),
        ({"preset": "fineweb", "dedup": "none", "keep_signatures": True}, "without --dedup"),
        ({"decontaminate_fields": "question"}, "without --decontaminate"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, message):
    with pytest.raises(etl.UsageError, match=message):
        clean_stages(frame_of(html=["<p>a"]), **flags)


def test_a_benchmark_and_redaction_are_flags(tmp_path):
    benchmark = write_jsonl(tmp_path / "test.jsonl", [{"question": english(1, 30), "answer": english(2, 30)}])
    docs = frame_of(text=[f"{english(seed, 30)} Ask a@b.example" for seed in (1, 2)])
    result = marked(clean_stages(docs, decontaminate=str(benchmark), decontaminate_fields="question", redact="email"))
    assert result["_reason"] == ["contaminated", None]
    assert result["text"][1].endswith("Ask <EMAIL>")


def test_a_redacted_output_still_has_its_copies_found(tmp_path, client):
    texts = [f"{english(seed, 30)} Ask a@b.example" for seed in range(3)]
    flags = {"redact": "email", "dedup": "exact"}
    etl.write_parquet(clean_stages(etl.read(write_jsonl(tmp_path / "a.jsonl", texts[:2])), **flags), tmp_path / "old")
    docs = clean_stages(etl.read(write_jsonl(tmp_path / "b.jsonl", texts[1:])), against=[tmp_path / "old"], **flags)
    assert etl.write_parquet(docs, tmp_path / "new").rows.rejected == {"duplicate": 1}


def test_conversations_are_filtered_and_deduplicated_and_keep_their_columns(tmp_path, client):
    said = ["Where is the harbour, and when does the ferry leave?", "Wo ist der Hafen, und wann fährt die Fähre?", "Hi"]
    chats = [{"prompt": text, "completion": text} for text in (*said, said[0])]
    docs = etl.read(write_jsonl(tmp_path / "chats.jsonl", chats))
    summary = etl.write_jsonl(clean_stages(docs, min_chars=20, language="en", dedup="near"), tmp_path / "out")
    assert summary.rows.rejected == {"too_short": 1, "other_language": 1, "near_duplicate": 1}
    assert list(etl.kept(etl.read(tmp_path / "out")).columns) == ["prompt", "completion", "language", "language_score"]


@pytest.mark.parametrize(
    ("request_text", "is_loaded"),
    [
        ("crawl -o out --preset fineweb", True),
        ("crawl -o out --language=de", True),
        ("sources: {web: {inputs: crawl, clean: {preset: fineweb}}}", True),
        ("crawl -o out --preset fineweb --language none", False),
        ('{"clean": {"language": "en", "language_model": "lid.bin"}}', False),
        ("language -o preset --quality", False),
    ],
)
def test_workers_preload_the_language_model_only_for_a_job_that_names_it(request_text, is_loaded):
    assert [import_module(name).__name__ for name in modules_for_languages(request_text)] == (
        ["etl.cli.language_preload"] if is_loaded else []
    )
