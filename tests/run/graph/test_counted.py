import dask.dataframe as dd
import pandas as pd
import pytest

import etl
from tests.support import write_jsonl

TEXTS = ["a" * 40, "Write to someone.else@mail.org"]


def counted():
    return etl.count_tokens(dd.from_pandas(pd.DataFrame({"text": TEXTS}), npartitions=1))


def counts(docs):
    return docs["_tokens"].compute(scheduler="sync").tolist()


def shorten(rows):
    return rows.assign(text=rows["text"].str[:8])


def measure(rows):
    return rows.assign(length=rows["text"].str.len())


def shout(rows):
    return rows.assign(text=rows["text"].str.upper())


def test_a_change_of_counted_text_is_refused():
    with pytest.raises(etl.UsageError, match="shorten changed 'text' after its tokens were counted"):
        counts(etl.step(counted(), shorten))
    with pytest.raises(etl.UsageError, match="redact changed 'text'"):
        counts(etl.redact(etl.filter_rows(counted(), "_tokens > 1")))


def test_counts_stay_if_the_text_does_or_the_step_declares_them():
    assert counts(etl.redact(etl.step(counted(), measure, adds={"length": "int64"}), "ip")) == [10, 8]
    assert counts(etl.step(counted(), shout, adds={"_tokens": "int64"})) == [10, 8]


def test_a_text_may_change_between_two_counts():
    assert counts(etl.count_tokens(etl.step(etl.redact(counted()), shorten))) == [2, 2]


def test_a_change_of_a_counted_conversation_is_refused(tmp_path):
    chats = etl.read(write_jsonl(tmp_path / "a.jsonl", [{"prompt": text, "completion": "b"} for text in TEXTS]))
    with pytest.raises(etl.UsageError, match="redact changed 'prompt'"):
        etl.redact(etl.select(chats, by="length(prompt)", top=1.0, weigh="tokens")).compute(scheduler="sync")


@pytest.mark.usefixtures("client")
def test_a_budget_never_counts_the_old_text(tmp_path):
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in TEXTS]))
    with pytest.raises(etl.IncompleteError, match="count_tokens after shorten"):
        etl.write_jsonl(etl.step(etl.count_tokens(docs), shorten), tmp_path / "out", tokens=10)
