import pytest

from etl.text.characters import Characters
from etl.text.quality.words import split_tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Well," she said (twice).', '" Well , " she said ( twice ) .'),
        ("don't, it's", "do n't , it 's"),
        ("well-known and/or 3-4 pages", "well - known and / or 3 - 4 pages"),
        ("J. Doe, e.g. in the U.S. or NASA.", "J. Doe , e.g. in the U.S. or NASA ."),
        ("$1,250.50 is 7% at 10:30", "$ 1,250.50 is 7 % at 10:30"),
        ("see https://a.example/b-c/d, re-read", "see https://a.example/b-c/d , re - read"),
        ("wait...what… now", "wait ... what … now"),
        ("tab\tand\u00a0other\u3000spaces\n", "tab and other spaces"),
        ("cafe\u0301 हिन्दी", "cafe\u0301 हिन्दी"),
        ("今天天气好，用Python写。", "今天 天气 好 ， 用 Python 写 。"),
        ("", ""),
        (".", "."),
    ],
)
def test_tokens(text, expected):
    tokens = split_tokens(Characters([text]))
    assert [
        text[start - 1 : end - 1] for start, end in zip(tokens.starts, tokens.ends, strict=True)
    ] == expected.split()
