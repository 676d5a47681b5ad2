"""`grep` on tokens, against decoding each whole document and searching its text."""

import random

import pyarrow.parquet as pq
import pytest

import etl
from etl.base.storage import Location
from etl.recipes.steps.tokens import _Tokenized
from etl.report import output_rows
from etl.report.grep import scan
from etl.run.output import Folder
from etl.text.tokens import pack
from tests.support import documents, write_jsonl
from tests.text.chat.stock import CHATML, answer, tokenizer_for, user
from tests.text.tokens.kinds import BERT, GPT2, T5, reference, resolved

pytestmark = pytest.mark.usefixtures("client")
ODD = ["naïve café", "🦜🦜 鱻龘", "a  b   c", "it's 3.14, (x)", "line\n\nbreak", "Ünï", "tab\there", "aaaaaaaaaaaa"]


def texts(count=16):
    rng, plain = random.Random(3), [*documents(count, words=(2, 40)), *documents(4, words=(2, 9), chinese=True)]
    return [f"{text} {rng.choice(ODD)} {rng.choice(plain)[-30:]}{rng.choice(ODD)}" for text in plain]


def grep(out, phrase, **options):
    found = []
    scan.grep(Folder.existing(Location.of(out)), phrase, found.append, **options)
    return found


def phrases_in(decoded, count):
    """Spans that begin and end anywhere, and those of one document's end joined to the next one's start."""
    rng, found = random.Random(0), []
    for text in rng.choices(decoded, k=count):
        start = rng.randrange(len(text))
        found.append(text[start : start + rng.choice((1, 3, 8, 20, 40, 90))])
    joined = [decoded[at][-8:] + decoded[at + 1][:8] for at in range(3)]
    return [phrase for phrase in [*found, *joined, *ODD, "-1 ", " 鱻", "not in there"] if phrase.strip(" ")]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """Many parts and batches, all searched in this process."""
    monkeypatch.setattr(pack, "PART_TOKENS", 1000)
    monkeypatch.setattr(output_rows, "_BATCH_TOKENS", 150)
    monkeypatch.setattr("etl.run.schedule.scan._is_cluster_chosen", lambda: False)


def written(tmp_path, name, write=etl.write_parquet, rows=None, provenance=True, **options):
    """Gives each document's decoded text by its position."""
    rows, tokenizer = rows or texts(), reference(name)
    source = write_jsonl(tmp_path / "a.jsonl", rows)
    docs = etl.read(source, split_size="4KiB")
    write(etl.tokenize(docs, resolved(name), provenance=provenance, **options), tmp_path / "out")
    is_ended = options.get("layout") in pack.LAYOUTS
    framing, decoded = resolved(name).framing, {}
    for position, ids in zip(docs["_position"].compute(), tokenizer(rows)["input_ids"], strict=True):
        ending = [framing.end] if is_ended and ids[-1] != framing.end else []
        decoded[position] = tokenizer.backend_tokenizer.decode(ids + ending, skip_special_tokens=False)
    return decoded


def expected(decoded, phrase, name):
    backend = reference(name).backend_tokenizer
    spelled = backend.decode(backend.encode(phrase, add_special_tokens=False).ids, skip_special_tokens=False).strip(" ")
    spellings = [phrase]
    if spelled and spelled != phrase.strip(" "):
        spellings.append(" " * phrase.startswith(" ") + spelled + " " * phrase.endswith(" "))
    return {position for position, text in decoded.items() if any(each in text for each in spellings)}


@pytest.mark.parametrize(
    ("name", "layout", "width", "write"),
    [
        (GPT2, "packed", 7, etl.write_parquet),
        ("tekken", "best-fit", 9, etl.write_megatron),
        ("tekken", "ragged", None, etl.write_jsonl),
        ("llama2", "best-fit", 11, etl.write_parquet),
        ("mistral", "packed", 5, etl.write_megatron),
        (BERT, "packed", 6, etl.write_parquet),
        (BERT, "padded", 512, etl.write_parquet),
        (T5, "best-fit", 8, etl.write_parquet),
        ("tekken", "ragged", None, etl.write_megatron),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_the_documents_with_a_phrase_are_those_whose_decoded_text_has_it(tmp_path, name, layout, width, write):
    decoded = written(tmp_path, name, write, layout=layout, max_length=width)
    crossing = 0
    for phrase in phrases_in(list(decoded.values()), 20):
        found = grep(tmp_path / "out", phrase, tokenizer=resolved(name))
        assert {match.origin.position for match in found} == expected(decoded, phrase, name), phrase
        assert all(match.is_certain for match in found)
        assert [match.rows[0] for match in found] == sorted(match.rows[0] for match in found)
        crossing += any(len(match.rows) > 1 for match in found)
    assert bool(crossing) == (layout in pack.LAYOUTS)


@pytest.mark.parametrize("write", [etl.write_parquet, etl.write_megatron])
@pytest.mark.parametrize("layout", ["packed", "best-fit"])
def test_without_origins_no_match_is_missed_and_a_guessed_one_is_marked(tmp_path, layout, write):
    (tmp_path / "with").mkdir()
    decoded = written(tmp_path / "with", "tekken", write, layout=layout, max_length=16)
    written(tmp_path, "tekken", write, provenance=False, layout=layout, max_length=16)
    for phrase in phrases_in(list(decoded.values()), 8):
        true = {(m.rows[0], m.document) for m in grep(tmp_path / "with/out", phrase, tokenizer=resolved("tekken"))}
        found = {(m.rows[0], m.document): m for m in grep(tmp_path / "out", phrase, tokenizer=resolved("tekken"))}
        assert {place for place, match in found.items() if match.is_certain} <= true <= found.keys(), phrase
        assert all(match.is_certain and not match.origin for match in found.values()) or layout == "best-fit"


def test_the_rows_that_are_named_hold_the_phrase(tmp_path):
    written(tmp_path, GPT2, rows=["one two three four five six seven eight nine"], layout="packed", max_length=3)
    assert [match.rows for match in grep(tmp_path / "out", "wo thr", tokenizer=resolved(GPT2))] == [[0]]
    [match] = grep(tmp_path / "out", "ee four five six se", tokenizer=resolved(GPT2))
    assert (match.rows, tuple(match.excerpt)) == ([0, 1, 2], ("one two thr", "ee four five six se", "ven eight nine"))


def test_a_tokenizer_that_folds_case_finds_the_phrase_as_it_was_typed_and_says_so(tmp_path, caplog):
    written(tmp_path, BERT, rows=["Visit Café Müller today", "another"])
    assert [match.excerpt.found for match in grep(tmp_path / "out", "Café Müller")] == ["cafe muller"]
    assert "'cafe muller'" in caplog.text


def test_a_large_megatron_file_is_divided_and_searched_on_the_cluster(tmp_path, monkeypatch):
    decoded = written(tmp_path, GPT2, etl.write_megatron, layout="packed", max_length=7)
    monkeypatch.setattr(scan, "_LEAST_BYTES", 900)
    monkeypatch.setattr(scan, "_MOST_BYTES", 900)
    in_threads = grep(tmp_path / "out", "a  b   c")
    assert sorted({match.origin.position for match in in_threads}) == sorted(expected(decoded, "a  b   c", GPT2))
    monkeypatch.setattr("etl.run.schedule.scan._is_cluster_chosen", lambda: True)
    assert grep(tmp_path / "out", "a  b   c") == in_threads
    assert grep(tmp_path / "out", "a  b   c", limit=2) == in_threads[:2]


def test_chats_are_searched_across_their_turns(tmp_path):
    tokenizer_for(CHATML).save_pretrained(tmp_path / "model")
    chats = [{"messages": [user(f"river {number}"), answer(f"stone {number}")]} for number in range(30)]
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", chats))
    tokens = etl.tokenize_chats(docs, tmp_path / "model", layout="best-fit", max_length=256, provenance=True)
    etl.write_parquet(tokens, tmp_path / "out")
    [match] = grep(tmp_path / "out", "ver 17<|im_end|>\n<|im_start|>assistant\nsto")
    assert match.origin.position == docs["_position"].compute().iloc[17] and match.document


def test_rows_that_were_shuffled_after_packing_are_searched_one_by_one_with_a_warning(tmp_path, small, caplog):
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", texts()))
    etl.write_parquet(etl.shuffle(etl.tokenize(docs, small, layout="packed", max_length=32)), tmp_path / "out")
    assert {len(match.rows) for match in grep(tmp_path / "out", "naïve café")} == {1}
    assert "only within a row" in caplog.text


def test_best_fit_rows_that_a_recipe_has_converted_are_followed_from_file_to_file(tmp_path):
    """A conversion cuts its files at row groups, so the end of a document can lie in another file than its start."""
    decoded, tokenizer = written(tmp_path, GPT2, layout="best-fit", max_length=9), resolved(GPT2)
    pq.write_table(pq.read_table(tmp_path / "out"), tmp_path / "groups.parquet", row_group_size=10)
    packed_as = {"layout": "best-fit", "max_length": 9, "end_token": tokenizer.framing.end}
    converting = _Tokenized(tokenizer.identity, tokenizer.size, packed_as, "tokens")
    tokens = converting.lift(etl.read(tmp_path / "groups.parquet", split_size=256))
    assert len(etl.write_megatron(tokens, tmp_path / "pairs", part_size=400).about["data_path"]) > 2
    for position, text in decoded.items():
        assert position in {
            match.origin.position for match in grep(tmp_path / "pairs", text[-60:], tokenizer=tokenizer)
        }
