import pyarrow as pa
import pytest

import etl
from etl.text.quality import c4
from etl.text.quality.rules import limits_of
from tests.text.marks import frame_of, marked

PROSE = "\n".join(f"The ferry leaves pier {n} at noon." for n in range(5))


def clean(*texts, **changes):
    cleaned = c4.clean(pa.chunked_array([texts], pa.string()), limits_of(c4.RULES, changes))
    return cleaned.texts.to_pylist(), cleaned.reasons.to_pylist(), +cleaned.counts


@pytest.mark.parametrize(
    ("line", "counter", "switch"),
    [
        ("Read more", "lines_with_few_words", "min_line_words"),
        ("首页", "lines_with_few_words", "min_line_words"),
        ("Please enable JavaScript { now }", "lines_about_javascript", None),
        ("See our Privacy Policy here.", "lines_about_policies", "policy_lines"),
        ("继续浏览即表示您同意我们的隐私政策。", "lines_about_policies", "policy_lines"),
        ("The key is " + "x" * 1001, "lines_with_long_words", "max_line_word_length"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_line_is_removed_and_counted_unless_its_rule_is_off(line, counter, switch):
    assert clean(f"{line}\n\n{PROSE}") == ([PROSE], [None], {counter: 1})
    if switch:
        assert line in clean(f"{line}\n{PROSE}", **{switch: None})[0][0]


def test_citations_go_and_any_line_ending_gives_the_same_text():
    cited = PROSE.replace("noon.", "noon.[12][citation needed]  ")
    assert clean(cited.replace("\n", "\r\n"), cited) == ([PROSE] * 2, [None] * 2, {"lines_with_citations": 10})


def test_the_first_fatal_line_gives_the_reason_and_a_rejected_text_is_unchanged():
    texts = [f"{PROSE}\nif x {{ y }}\nLorem ipsum dolor sit", f"Lorem Ipsum {{ sit\n{PROSE}", f"{{\n{PROSE}"]
    assert clean(*texts)[:2] == ([*texts[:2], PROSE], ["curly_brackets", "lorem_ipsum", None])


@pytest.mark.parametrize(
    ("line", "is_code"),
    [
        (r"The energy is $\frac{1}{2}mv^{2}$, and it costs $5 to learn that $x_{1}$ is $a$.", False),
        (r"$$\int_{0}^{1} x \, dx = \$5$$", False),
        (r"集合 是 $\{1, 2\}$的 子集", False),
        (r"Given $x^{2}$, write f(x) { return x; }", True),
        (r"Between $a$ and \begin{x} lies $b$ here", True),
        (r'echo "${HOME}/bin_{a,b}:$PATH" now', True),
        (r'if ($a) { print "\nno$b"; }', True),
        (r"$(function () { go(/\w+$/) })", True),
    ],
)
def test_the_curly_brackets_of_a_formula_are_no_sign_of_code(line, is_code):
    assert clean(f"{PROSE}\n{line}")[:2] == ([f"{PROSE}\n{line}"], ["curly_brackets" if is_code else None])
    assert clean(f"{PROSE}\n{line}", allow_formulas=None)[1] == ["curly_brackets"]


def test_sentences_are_counted_inside_lines_in_english_and_chinese():
    five, four = (
        'One is here. "Two?" Three costs 1.5 pounds! Four... goes on. Five',
        "It is one. Two. Three, e.g. 3. Four.",
    )
    chinese = "今天天气很好。我们去公园散步！你来吗？" + "湖边的柳树已经发芽了" * 150 + "。孩子们在放风筝。"
    assert clean(five, four, chinese, chinese[7:])[1] == [None, "too_few_sentences", None, "too_few_sentences"]


def test_the_rule_on_terminal_punctuation_is_off_until_asked_for():
    text = f"A heading of words\n{PROSE}\nIt goes on..."
    assert (clean(text)[0], clean(text, terminal_punctuation=True)[0]) == ([text], [PROSE])


def test_the_stage_rewrites_live_rows_only_and_later_rules_see_the_new_text():
    menu = "Home\n" * 40
    docs = etl.filter_text(frame_of(text=[menu + PROSE, "a b", None, menu]), min_chars=5, max_repeated=None)
    result = marked(etl.filter_quality(docs, rules=["fineweb", "c4"], min_sentences=None))
    assert result["text"][:3] == [PROSE, "a b", None]
    assert result["_reason"] == [None, "too_short", "missing_text", "empty_text"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rules": "c5"}, "takes any of code, gopher, c4, fineweb"),
        ({"min_sentences": 3}, "Add c4 to rules"),
        ({"rules": "c4", "citations": 0.5}, "on or off"),
        ({"rules": "c4", "min_sentences": True}, "takes a number"),
        ({"rules": "fineweb", "max_short_lines": 67}, "share from 0 to 1"),
    ],
)
def test_rules_that_cannot_work_are_refused(keywords, message):
    with pytest.raises(etl.UsageError, match=message):
        etl.filter_quality(frame_of(text=["a"]), **keywords)
