"""Awkward texts on which an engine must match transformers before it is used."""

from __future__ import annotations

import random
from collections.abc import Sequence

_SENTENCES = (
    "Hello, world! It's 3.14159 o'clock; they'll say WE'RE late, won't they?",
    "def f(x):\n\treturn x ** 2  # 1234567890\r\n\r\n    pass   \n",
    "预训练语料需要清洗、去重和分词。日本語のテキスト、한국어 문장도 있습니다。",
    "Größe, naïve café, İstanbul, ΣΊΣΥΦΟΣ, Привет, مرحبا, שָׁלוֹם, नमस्ते, สวัสดี",
    " leading and trailing ",
    "https://example.org/a_b?c=d&e=%20 <b>bold</b> $1,000.50",
)
_PIECES = (
    *("'s", "'S", "'t", "'ll", "'RE", "'\u017f", "\u2019s", "a", "Word", " the", "ß", "İ", "\ufb01", "x" * 130),
    *(" ", "  ", "\t", "\n", "\n\n", "\r\n", "\x0b", "\x1c", "\x85", "\xa0", "\u2028", "\u3000", "\u200b", "\ufeff"),
    *("1", "2345", "\xb2", "\u0663", "!", "--", "##", "_", "\u2581", "\x00", "\x04", "\x7f", "\ufffd"),
    *("é", "e\u0301", "\u0323", "\u0897\u0323", "\u212b", "\u1112\u1161\u11ab", "中", "。", "\U00020000", "\u0378"),
    *("\U0001f600", "\U0001f469\u200d\U0001f52c", "\U0001fae8", "\U0010ffff"),
)
_MIXTURES = 400
_ADDED_TOKENS = 40


def probe_texts(added_tokens: Sequence[str]) -> list[str]:
    rng = random.Random(0)
    added = rng.sample(sorted(added_tokens), min(len(added_tokens), _ADDED_TOKENS))
    pieces = [*_PIECES, *added[:8]]
    mixtures = ["".join(rng.choices(pieces, k=rng.randint(2, 7))) for _ in range(_MIXTURES)]
    return [*_SENTENCES, *_PIECES, *(f"{token}a{token} b \n{token}  c {token}" for token in added), *mixtures]
