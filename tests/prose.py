"""Seeded made-up prose that passes the quality rules, and copies of it at a known Jaccard similarity."""

import random

_rng = random.Random(0)
WORDS = ["".join(_rng.choices("abcdefghijklmnopqrstuvwxyz", k=_rng.randint(4, 8))) for _ in range(5000)]
HAN = [chr(code) for code in range(0x4E00, 0x4E00 + 3000)]


def english(seed, words=120):
    rng = random.Random(seed)
    return " ".join(["the", *rng.choices(WORDS, k=words - 3), "and", rng.choice(WORDS)])


def chinese(seed, clauses=30):
    rng = random.Random(seed)
    return "".join("".join(rng.choices(HAN, k=rng.randint(4, 9))) + rng.choice("，，。") for _ in range(clauses))


def _units(text):
    return text.split() if " " in text else [character for character in text if character.isalpha()]


def edited(text, share, seed=0):
    """`text` with about this share of its words, or of its Chinese characters, replaced."""
    rng = random.Random(seed)
    units, pool, glue = (text.split(), WORDS, " ") if " " in text else (text, HAN, "")
    return glue.join(rng.choice(pool) if rng.random() < share else unit for unit in units)


def jaccard(left, right):
    a, b = ({tuple(units[n : n + 5]) for n in range(len(units) - 4)} for units in map(_units, (left, right)))
    return len(a & b) / len(a | b)
