import json

import pytest

import etl
from etl.base import rows
from etl.text.dedup.stage import deduplicate
from tests.outputs import column
from tests.prose import english
from tests.support import write_jsonl
from tests.text.marks import frame_of, marked


def chat(asked, answered, system=None):
    turns = {"system": system, "user": asked, "assistant": answered}
    return [{"role": role, "content": content} for role, content in turns.items() if content]


def reasons(method, chats, **columns):
    return marked(deduplicate(frame_of(messages=chats, **columns), method))[rows.REASON]


def test_exact_copies_have_the_same_turns_and_tools():
    chats = [chat("a", "b"), chat("a\n\nb", None), chat(None, "b", "a"), chat("a", "b"), chat("a", "b"), None]
    tools = [None, None, None, '[{"name": "add"}]', None, None]
    assert reasons("exact", chats, tools=tools) == [None, None, None, None, "duplicate", "missing_conversation"]


def test_a_long_shared_system_prompt_makes_no_copies_and_neither_does_a_shared_dialogue():
    shared_prompt = [chat(english(n, 8), english(n + 10, 8), english(99, 2000)) for n in range(5)]
    shared_dialogue = [chat("Is the text above spam, yes or no?", "no", english(n)) for n in range(5)]
    assert reasons("near", shared_prompt + shared_dialogue) == [None] * 10


def test_a_dialogue_with_a_small_change_is_a_near_copy():
    chats = [chat(english(0), english(1), "Be brief."), chat(english(0), f"Sure! {english(1)}", "Be brief.")]
    assert reasons("near", chats) == [None, "near_duplicate"]


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(("method", "keep"), [("exact", False), ("near", True)])
def test_an_earlier_output_counts_whichever_form_its_conversations_have(tmp_path, method, keep):
    may = write_jsonl(tmp_path / "may.jsonl", [{"instruction": "Add 1 and 2.", "output": "3"}])
    etl.write_parquet(deduplicate(etl.read(may), method, keep_signatures=keep), tmp_path / "may")
    chats = [chat("Add 1 and 2.", "3"), chat("Add 1 and 3.", "4")]
    june = write_jsonl(tmp_path / "june.jsonl", [{"messages": turns} for turns in chats])
    summary = etl.write_parquet(deduplicate(etl.read(june), method, against=tmp_path / "may"), tmp_path / "june")
    assert list(map(json.loads, column(tmp_path / "june", "messages"))) == chats[1:]
    assert bool(summary.notes) != keep


def test_conversations_are_not_compared_with_plain_text(tmp_path):
    with pytest.raises(etl.InputError, match="has no conversations"):
        deduplicate(frame_of(messages=[chat("a", "b")]), against=write_jsonl(tmp_path / "plain.jsonl", ["a"]))
