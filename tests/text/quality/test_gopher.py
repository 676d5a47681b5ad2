import random
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl.base.errors import UsageError
from etl.text.characters import LONGEST, Characters
from etl.text.quality.gopher import RULES, judge, resolve_limits
from etl.text.quality.repetition import repeated_grams
from etl.text.quality.words import split_tokens
from tests.prose import WORDS, chinese, english

GOOD = english(0)


def reasons(*texts, **limits):
    return judge(pa.array(texts, pa.string()), resolve_limits(limits))[0].to_pylist()


def lines(count, words=12):
    return [english(seed, words) for seed in range(count)]


def with_repeats(phrase_words, times, filler):
    phrase = " ".join(WORDS[:phrase_words])
    return " ".join(f"{phrase} {english(seed, filler)}" for seed in range(times))


BREAKS = {
    "too_few_words": english(0, 49),
    "too_many_words": english(0, 100_001),
    "short_words": " ".join(word[:2] for word in WORDS[:100]),
    "long_words": " ".join(word * 3 for word in WORDS[:100]),
    "hash_symbols": GOOD + " #tag" * 20,
    "ellipses": GOOD + " so... then…" * 10 + " end",
    "bullet_lines": "\n".join(f"  • {line}" for line in lines(10)),
    "ellipsis_lines": "\n".join(line + "... " * (n < 4) for n, line in enumerate(lines(10))),
    "few_alphabetic_words": GOOD + " " + " ".join(map(str, range(1000, 1040))),
    "few_stop_words": "the the " + " ".join(WORDS[:100]),
    "repeated_paragraphs": "\n\n".join(lines(6) + ["ok"] * 5),
    "repeated_paragraph_chars": "\n\n".join([*lines(6), GOOD, GOOD]),
    "repeated_lines": "\n".join(lines(6) + ["ok"] * 5),
    "repeated_line_chars": "\n".join([*lines(6), GOOD, GOOD]),
    "top_2gram": with_repeats(2, 20, 6),
    "top_3gram": with_repeats(3, 20, 12),
    "top_4gram": with_repeats(4, 20, 19),
    "repeated_5grams": with_repeats(40, 2, 40),
}


@pytest.mark.parametrize("reason", BREAKS)
def test_each_rule_gives_its_own_reason(reason):
    assert reasons(GOOD, BREAKS[reason], GOOD) == [None, reason, None]


@pytest.mark.parametrize("n", range(6, 11))
def test_the_longer_repeated_grams_have_reasons_too(n):
    shorter_off = {f"max_repeated_{m}grams": None for m in range(5, n)}
    assert reasons(BREAKS["repeated_5grams"], **shorter_off) == [f"repeated_{n}grams"]


def test_the_few_texts_left_after_the_first_rules_get_their_own_verdicts():
    junk = [BREAKS["short_words"]] * 20
    assert reasons(*junk, BREAKS["top_2gram"], *junk, GOOD)[20::21] == ["top_2gram", None]


def test_a_limit_is_inclusive_and_can_be_moved_or_switched_off():
    assert reasons(english(0, 50)) == [None]
    assert reasons(english(0, 50), min_words=51) == ["too_few_words"]
    assert reasons(*BREAKS.values(), **{rule.name: None for rule in RULES}) == [None] * len(BREAKS)


def test_the_detail_gives_the_measure_and_the_limit():
    assert judge(pa.array([english(0, 20)]), resolve_limits({}))[1].to_pylist() == ["20, min_words is 50"]


def test_stop_words_can_be_those_of_another_language():
    german = pa.array(["der und " + " ".join(WORDS[:100])])
    assert judge(german, resolve_limits({}))[0].to_pylist() == ["few_stop_words"]
    assert judge(german, resolve_limits({}), ["der", "und", "für"])[0].to_pylist() == [None]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_word": 3}, "no quality rule 'min_word'.*min_words"),
        ({"max_repeated_lines": 30}, "share from 0 to 1"),
        ({"min_words": -1}, "from 0 up"),
        ({"min_words": float("nan")}, "from 0 up"),
        ({"max_words": 10}, "no text could pass"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(limits, message):
    with pytest.raises(UsageError, match=message):
        resolve_limits(limits)


def test_good_text_without_spaces_is_kept():
    rng = random.Random(0)
    thai = " ".join("".join(chr(rng.randint(0x0E01, 0x0E2E)) for _ in range(40)) for _ in range(10))
    japanese = "".join(chr(rng.choice([rng.randint(0x3041, 0x3093), rng.randint(0x4E00, 0x5000)])) for _ in range(200))
    technical = "".join(f"{chinese(n, 1)} ({WORDS[n]}) -{WORDS[n + 50]} " for n in range(30))
    verse = "\n".join(chinese(n, 2) + "……" * (n % 4 == 0) for n in range(16))
    assert reasons(chinese(0), technical, verse, japanese, thai) == [None] * 5


def test_bad_chinese_is_still_rejected():
    assert reasons(chinese(0, 3), "点击这里，" * 50, chinese(0, 10) * 4) == [
        "too_few_words",
        "top_2gram",
        "repeated_5grams",
    ]


def test_line_endings_do_not_change_a_verdict():
    texts = ["\n\n".join(lines(10)), BREAKS["repeated_paragraphs"], BREAKS["bullet_lines"] + "\n"]
    assert reasons(*(text.replace("\n", "\r\n") for text in texts)) == [None, "repeated_paragraphs", "bullet_lines"]


def test_a_huge_text_is_judged_by_its_start_with_the_word_count_scaled():
    assert reasons("abcdefg " * (LONGEST // 4), max_words=LONGEST // 4 - 1) == ["too_many_words"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("ab .…'\n-#:/中1😀\0", max_size=40), max_size=6))
def test_a_verdict_does_not_depend_on_the_neighbours(texts):
    lenient = {"min_words": None, "min_word_length": None, "min_stop_words": None, "min_alphabetic_words": 0.3}
    assert reasons(*texts, **lenient) == [reasons(text, **lenient)[0] for text in texts]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.sampled_from(["a", "bb", "ccc"]), min_size=1, max_size=30), min_size=1, max_size=4))
def test_top_grams_match_a_plain_count(documents):
    characters = Characters([" ".join(words) for words in documents])
    tokens = split_tokens(characters)
    shares = dict(repeated_grams(characters, tokens, characters.hash(tokens.starts, tokens.ends)))
    for n in (2, 3, 4):
        for words, share in zip(documents, shares[n], strict=True):
            grams = Counter(" ".join(words[at : at + n]) for at in range(len(words) - n + 1))
            gram, count = (grams.most_common(1) or [("", 0)])[0]
            assert share == pytest.approx(len(gram) * count * (count > 1) / len(" ".join(words)))
