import json

import pyarrow as pa
import pytest

import etl
from etl.base import rows
from etl.text.conversations import RejectedError, columns_in, conversations_of, text_of
from etl.text.conversations.earlier import are_read_as_before
from tests.outputs import rejects
from tests.support import documents, write_jsonl
from tests.text.marks import all_rows

SYSTEM = {"role": "system", "content": "Be brief."}
PAIR = [{"role": "user", "content": "Add\n\n1 and 2"}, {"role": "assistant", "content": "3"}]
TOOL = {"type": "function", "function": {"name": "f"}}


def parsed(*records):
    table = pa.Table.from_pylist(list(records))
    return list(conversations_of(table, columns_in(table.schema)))


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [SYSTEM, *PAIR], "prompt": "ignored", "completion": "too"},
        {"messages": json.dumps([SYSTEM, *PAIR])},
        {
            "system": "Be brief.",
            "conversations": [{"from": "Human", "value": "Add\n\n1 and 2"}, {"from": "gpt", "value": "3"}],
        },
        {"system": "Be brief.", "prompt": "Add\n\n1 and 2", "completion": "3"},
        {"prompt": [SYSTEM, PAIR[0]], "completion": PAIR[1:]},
        {"system": "Be brief.", "instruction": "Add", "input": "1 and 2", "output": 3},
        {"system": "Be brief.", "instruction": "Add\n\n1 and 2", "input": "", "output": "3"},
    ],
)
def test_every_form_gives_the_same_messages_and_text(record):
    (found,) = parsed(record)
    assert found.messages == [SYSTEM, *PAIR]
    assert text_of(found) == "Be brief.\n\nAdd\n\n1 and 2\n\n3"


def test_a_struct_does_not_lend_one_call_the_arguments_of_another():
    calls = [[{"function": {"name": "f", "arguments": arguments}}] for arguments in ({"city": "Lima"}, {"days": 2})]
    found = parsed(*({"messages": [PAIR[0], {"role": "assistant", "tool_calls": each}]} for each in calls))
    made = [each.messages[1]["tool_calls"][0]["function"] for each in found]
    assert made == [each[0]["function"] for each in calls]


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ({"function": {"name": "f"}, "arguments": {"x": 1}}, {"x": 1}),
        ({"function": {"name": "f"}, "id": "a", "type": "function", "index": 0}, {}),
        ({"name": "f", "input": {}, "cache_control": {"type": "ephemeral"}}, {}),
    ],
)
def test_the_arguments_of_a_call_may_stand_beside_its_function_or_be_absent(call, arguments):
    (found,) = parsed({"messages": json.dumps([PAIR[0], {"role": "assistant", "tool_calls": [call]}])})
    assert found.messages[1]["tool_calls"][0]["function"] == {"name": "f", "arguments": arguments}


@pytest.mark.parametrize(
    ("of_text", "of_call", "weights"),
    [(False, False, [0]), (False, None, [0]), (True, True, [None]), (False, True, [0, None]), (True, False, [None, 0])],
)
def test_a_call_joins_the_text_before_it_unless_only_one_of_them_is_trained(of_text, of_call, weights):
    call = {"role": "tool_call", "content": '{"name": "f"}', "loss": of_call}
    (found,) = parsed({"messages": [PAIR[0], {**PAIR[1], "loss": of_text}, call]})
    assert [message.get("weight") for message in found.messages[1:]] == weights
    assert "tool_calls" in found.messages[-1]


def test_an_input_is_not_lost_because_the_last_word_of_the_question_ends_like_it():
    (found,) = parsed({"question": "Add this to 15", "input": "5", "response": "20"})
    assert found.messages[0]["content"] == "Add this to 15\n\n5"


def test_a_history_does_not_make_the_answers_in_a_prompt_trained():
    (found,) = parsed({"history": [["a", "b"]], "prompt": [*PAIR, PAIR[0]], "completion": "3"})
    assert found.messages[found.prompt :] == PAIR[1:]


def test_sharegpt_function_calls_become_tool_calls():
    turns = [
        {"from": "function_call", "value": '{"name": "f", "arguments": {"x": 1}}'},
        {"from": "observation", "value": "2"},
    ]
    (found,) = parsed({"conversations": turns, "tools": '[{"name": "f"}]'})
    function = {"name": "f", "arguments": {"x": 1}}
    assert found.messages[0]["tool_calls"] == [{"id": "call00000", "type": "function", "function": function}]
    assert found.messages[1] == {"role": "tool", "content": "2", "name": "f", "tool_call_id": "call00000"}
    assert found.tools == [TOOL]


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ("[]", "missing_conversation"),
        ("hello", "bad_conversation"),
        ('{"role": "user"}', "bad_conversation"),
        ("[1]", "bad_conversation"),
        ('[{"role": "user"}]', "bad_conversation"),
        ('[{"role": "user", "content": [{"type": "image"}]}]', "bad_conversation"),
        ('[{"role": "assistant", "tool_calls": [{}]}]', "bad_conversation"),
        ('[{"role": "assistant", "tool_calls": [{"name": "f", "params": {"x": 1}}]}]', "bad_conversation"),
        ('[{"role": "assistant", "content": [{"type": "tool_result", "content": "2"}]}]', "bad_conversation"),
        ('[{"role": "user", "content": [{"type": "tool_result"}], "thinking": "a"}]', "bad_conversation"),
        ('[{"role": "narrator", "content": "a"}]', "unknown_role"),
        ('[{"role": ["user"], "content": "a"}]', "unknown_role"),
        ('[{"content": "a"}]', "unknown_role"),
    ],
)
def test_a_faulty_row_has_a_reason_and_spoils_no_other(messages, reason):
    fault, good = parsed({"messages": messages}, {"messages": json.dumps(PAIR)})
    assert isinstance(fault, RejectedError)
    assert (fault.reason, good.messages) == (reason, PAIR)


@pytest.mark.usefixtures("client")
def test_a_conversation_is_on_one_side_of_the_split_in_every_form(tmp_path):
    records = [{"prompt": text, "completion": "a"} for text in documents(40)]
    records += [
        {"messages": [{"role": "user", "content": text}, {**PAIR[1], "content": "a"}]} for text in documents(40)
    ]
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", [*records, {"messages": [{"role": "cat"}]}]))
    etl.write_jsonl(etl.split_validation(docs, 0.5), tmp_path / "out", compression="none")
    held_out = [
        json.loads(line) for path in tmp_path.glob("out/validation/*") for line in path.read_text().splitlines()
    ]
    prompts = [row["prompt"] for row in held_out if row.get("prompt")]
    assert 5 < len(prompts) < 35
    assert prompts == [row["messages"][0]["content"] for row in held_out if row.get("messages")]
    assert set().union(*held_out) == {"prompt", "completion", "messages"}
    assert [row["reason"] for row in rejects(tmp_path / "out")] == ["unknown_role"]


def test_fields_that_a_large_file_first_has_far_from_its_start_are_not_lost(tmp_path, monkeypatch):
    monkeypatch.setattr("etl.sources.lines.samples", lambda file: [])
    late = [
        {"prompt": "a", "completion": "b", "system": "Be brief.", "tools": [{"name": "f"}]},
        {"prompt": [SYSTEM, PAIR[0]], "completion": PAIR[1:]},
        {"messages": PAIR},
    ]
    usual = [{"prompt": "a" * 10_000, "completion": "b"}] * 900
    path = write_jsonl(tmp_path / "a.jsonl", [*usual, *late, *usual[:300]])
    table = rows.to_table(all_rows(etl.read(path)))
    with_tools, in_lists, with_turns = conversations_of(table.slice(900, 3), columns_in(table.schema))
    assert (with_tools.messages[0], with_tools.tools) == (SYSTEM, [TOOL])
    assert (in_lists.messages, with_turns.messages) == ([SYSTEM, *PAIR], PAIR)


@pytest.mark.parametrize("answer", ["Human: a primate", "Human: Hi\n\nAssistant: Hello", "USER: root"])
@pytest.mark.parametrize("asked", [{"prompt": PAIR[0]["content"]}, {"prompt": PAIR[:1]}, {"messages": PAIR[:1]}])
def test_an_answer_that_starts_like_a_transcript_stays_the_answer_to_its_prompt(asked, answer):
    (found,) = parsed({**asked, "chosen": answer, "rejected": "3"})
    assert (found.messages, found.rejected) == ([PAIR[0], {"role": "assistant", "content": answer}], PAIR[1:])


@pytest.mark.parametrize("prompt", [None, "Add\n\n1 and 2", "\n\nHuman: Add\n\n1 and 2\n\nAssistant:"])
def test_a_transcript_may_repeat_its_prompt(prompt):
    start = "\n\nHuman: Add\n\n1 and 2\n\nAssistant: "
    (found,) = parsed({"prompt": prompt, "chosen": start + "3", "rejected": start + "4"})
    assert (found.messages, found.rejected) == (PAIR, [{"role": "assistant", "content": "4"}])


@pytest.mark.parametrize(
    ("record", "is_as_before"),
    [
        ({"prompt": "a", "completion": "b", "history": [["c", "d"]]}, True),
        ({"prompt": [*PAIR, PAIR[0]], "completion": "b"}, True),
        ({"prompt": [*PAIR, PAIR[0]], "completion": "b", "history": [["c", "d"]]}, False),
        ({"prompt": "a", "completion": "b", "history": PAIR}, False),
        ({"instruction": PAIR[:1], "output": "b"}, False),
        ({"prompt": "15", "input": "5", "completion": "b"}, False),
        ({"prompt": "a", "chosen": "Human: b", "rejected": "c"}, False),
    ],
)
def test_an_output_of_the_release_goes_on_only_if_its_rows_are_read_as_they_were(record, is_as_before):
    assert are_read_as_before(rows.with_status(pa.Table.from_pylist([record])), None) == is_as_before
