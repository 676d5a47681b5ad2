import pickle
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import etl
from etl.text.tokens.tokenizer import load_tokenizer
from tests.support import documents
from tests.text.chat.stock import CHATML, answer, frame_of, tokenizer_for, user

TEXTS = documents(12, words=(2, 9))


def documents_in(batch):
    """The ids and labels of each stretch that starts at position 0."""
    [ids], [positions], [labels] = (batch[name].tolist() for name in ("input_ids", "position_ids", "labels"))
    starts = [at for at, position in enumerate(positions) if position == 0]
    edges = list(zip(starts, [*starts[1:], len(ids)], strict=True))
    assert all(positions[start:stop] == list(range(stop - start)) for start, stop in edges)
    return [(ids[start:stop], labels[start:stop]) for start, stop in edges]


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_every_layout_of_chats_gives_the_same_documents_and_the_summarys_trained_tokens(tmp_path, train_on):
    reference = tokenizer_for(CHATML)
    reference.padding_side = "left"
    talks, loaded, found = [[user(text), answer(text[::-1])] for text in TEXTS], load_tokenizer(reference), []
    for layout in ("ragged", "padded", "best-fit"):
        frame = frame_of(*({"messages": talk} for talk in talks))
        tokens = etl.tokenize_chats(frame, loaded, layout=layout, max_length=300, train_on=train_on)
        summary = etl.write_parquet(tokens, tmp_path / layout)
        batch = etl.collate(pq.read_table(tmp_path / layout).to_pylist(), return_tensors="np")
        assert (batch["labels"] != -100).sum() == summary.counts["trained"]
        assert batch["use_cache"] is False and "attention_mask" not in batch
        found.append(sorted(documents_in(batch)))
    assert found[0] == found[1] == found[2]
    assert [ids for ids, _ in found[0]] == sorted(reference.apply_chat_template(talks)["input_ids"])


def test_without_labels_all_but_the_first_token_of_each_document_are_trained():
    rows = [
        {"input_ids": [5, 6, 0, 7, 0, 0], "attention_mask": [1, 1, 1, 1, 1, 0], "document_lengths": [3, 2]},
        {"input_ids": [8, 9, 0], "document_lengths": [2]},
        {"input_ids": [], "url": "empty"},
        {"input_ids": [4, 3]},
    ]
    expected = [([5, 6, 0], [-100, 6, 0]), ([7, 0], [-100, 0]), ([8, 9], [-100, 9]), ([4, 3], [-100, 3])]
    assert documents_in(pickle.loads(pickle.dumps(etl.collate))(rows)) == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no tokens"),
        ([{"text": "a"}], "list of rows that have input_ids"),
        ({"input_ids": [[1, 2]]}, "list of rows that have input_ids"),
        ([{"input_ids": [1, 2], "labels": [1]}], "1 values in labels"),
        ([{"input_ids": [1, 2], "document_lengths": [2, 3]}], "add up to 5"),
    ],
)
def test_rows_that_are_not_whole_are_refused(rows, message):
    with pytest.raises(etl.UsageError, match=message):
        etl.collate(rows)


def test_a_loader_imports_neither_dask_nor_arrow_for_it():
    code = "import etl, sys; etl.collate([{'input_ids': [1]}]); assert not {'dask', 'pyarrow'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
