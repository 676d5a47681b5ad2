import pyarrow as pa
import pytest

from etl.text.quality import fineweb
from etl.text.quality.rules import limits_of


def lines(pattern, count=10):
    return "\n".join(pattern.format(n) for n in range(count))


PROSE = lines("The ferry to the islands leaves pier {} at noon.")
CASES = [
    (PROSE, None, None),
    (PROSE.replace("\n", "\r\n\r\n"), None, None),
    (lines("他说：“第{}班渡轮中午从码头出发。”"), None, None),
    (PROSE.replace("noon.", "noon", 9), "few_punctuated_lines", "min_punctuated_lines"),
    (lines("Pier {} is shut today."), "short_lines", "max_short_lines"),
    (lines("{}号码头今天关闭。"), "short_lines", "max_short_lines"),
    (PROSE + "\nBook now.\nBook now.", "duplicate_line_chars", "max_duplicate_line_chars"),
    (lines("Donaudampfschifffahrtsgesellschaft{}."), "list_like", "max_line_breaks"),
    (lines("north,south,east,west,up,down,left,right{}."), None, None),
]


def reasons(texts, **changes):
    return fineweb.judge(pa.array(texts), limits_of(fineweb.RULES, changes))[0].to_pylist()


def test_each_text_of_a_batch_gets_the_reason_of_its_own_fault():
    assert reasons([text for text, _, _ in CASES] + [" \n "]) == [*(case[1] for case in CASES), "few_punctuated_lines"]


@pytest.mark.parametrize(("text", "rule"), [(text, rule) for text, _, rule in CASES if rule], ids=lambda text: text[:9])
def test_a_rule_can_be_switched_off(text, rule):
    assert reasons([text], **{rule: None}) == [None]
