"""The rules of C4 (Raffel et al. 2020), which remove lines from a text and then judge what is left."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.text.characters import DIGIT, LETTER, LONGEST, Indices, Mask, batches, run_starts
from etl.text.quality.rules import Limits, Rule
from etl.text.quality.scripts import CHARACTERS_IN_A_WORD, ENDS, SENTENCE_ENDS, UNMARKED_SENTENCE, characters_of
from etl.text.quality.words import split_tokens

#: A rule that removes lines counts them under its reason. The others reject the text.
RULES = (
    Rule("max_line_word_length", 1000, "lines_with_long_words", is_share=False),
    Rule("citations", 1, "lines_with_citations"),
    Rule("terminal_punctuation", None, "lines_without_punctuation"),
    Rule("min_line_words", 3, "lines_with_few_words", is_share=False),
    Rule("lorem_ipsum", 1, "lorem_ipsum"),
    Rule("javascript_lines", 1, "lines_about_javascript"),
    Rule("curly_brackets", 1, "curly_brackets"),
    Rule("allow_formulas", 1, ""),  # an exception to the rule before it
    Rule("policy_lines", 1, "lines_about_policies"),
    Rule("min_sentences", 5, "too_few_sentences", is_share=False),
)
_REASONS = {rule.name: rule.reason for rule in RULES}
_OTHER_BREAKS = r"\r\n?|[\v\f\x1c-\x1e\x{85}\x{2028}\x{2029}]"
_CITATION = r"\[(\p{Nd}*|edit|citation needed)\]"
_PUNCTUATED = rf"""["'」』{SENTENCE_ENDS}]$|[。！？][”’]$|{UNMARKED_SENTENCE}$"""
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
# A formula has no space just inside its dollar signs, and its second sign does not begin a variable, as in PHP.
_BETWEEN_DOLLARS = re.compile(r"\$\$(?:\\.|[^$\\])+\$\$|\$(?!\s)(?:\\.|[^$\\])+(?<!\s)\$(?![A-Za-z0-9_{(])")
_TEX = re.compile(r"\\(?:[a-zA-Z]{2}|\{)|[_^] ?\{|\{[,=]\}")
#: What a line holds, in any letter case, in the order of the rules. True where that rejects the whole text.
_PHRASES = (
    ("lorem_ipsum", "lorem ipsum", True),
    ("javascript_lines", "javascript", False),
    ("curly_brackets", r"\{", True),
    (
        "policy_lines",
        "terms of use|(privacy|cookie) policy|use(s| of)? cookies|[隐隱]私[权權]?政策|使用[条條]款|使用 ?cookie",
        False,
    ),
)


@dataclass(frozen=True)
class Cleaned:
    texts: pa.ChunkedArray
    """Without the lines that were removed. A rejected text stays as it was."""
    reasons: pa.Array
    details: pa.Array
    counts: Counter[str]
    """Of the lines removed from the texts that stay, by rule."""


def clean(texts: pa.Array | pa.ChunkedArray, limits: Limits) -> Cleaned:
    cleaned, reasons, details = [], [], []
    counts: Counter[str] = Counter()
    for batch in batches(texts):
        lines = _Lines(batch.combine_chunks() if isinstance(batch, pa.ChunkedArray) else batch)
        lines.apply(limits)
        cleaned.append(lines.joined())
        reasons += lines.reasons
        details += lines.details
        counts += lines.counts()
    column = pa.chunked_array(cleaned, texts.type)
    return Cleaned(column, pa.array(reasons, pa.string()), pa.array(details, pa.string()), counts)


class _Lines:
    """All lines of a batch of texts as one column, and what the rules have made of them so far."""

    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts
        split = pc.split_pattern(pc.replace_substring_regex(texts, _OTHER_BREAKS, "\n"), "\n")
        self.lines = pc.utf8_trim_whitespace(split.flatten())
        self.text_of: Indices = np.asarray(pc.list_parent_indices(split))
        self.staying = np.ones(len(self.lines), bool)
        self.reasons: list[str | None] = [None] * len(texts)
        self.details = self.reasons.copy()
        self._changed: dict[str, Mask] = {}
        self._is_filled = np.asarray(pc.binary_length(self.lines)) > 0

    def apply(self, limits: Limits) -> None:
        if (longest := limits["max_line_word_length"]) is not None:
            self._remove("max_line_word_length", _has_longer_word(self.lines, longest))
        words = _count_words(self.lines, limits["min_line_words"] or 0)
        if limits["citations"]:
            uncited = pc.replace_substring_regex(self.lines, _CITATION, "")
            self._changed["citations"] = np.asarray(pc.not_equal(uncited, self.lines))
            self.lines = uncited
        if limits["terminal_punctuation"]:
            self._remove("terminal_punctuation", ~_match(self.lines, _PUNCTUATED) | _match(self.lines, r"\.\.\.$"))
        self._remove("min_line_words", words < (limits["min_line_words"] or 0))
        self._apply_phrases(limits)
        if least := limits["min_sentences"]:
            self._require_sentences(least)

    def joined(self) -> pa.Array:
        offsets = np.searchsorted(self.text_of[self.staying], np.arange(len(self.texts) + 1))
        lines = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), self.lines.filter(self.staying))
        texts = pc.utf8_trim_whitespace(pc.binary_join(lines, pa.scalar("\n", self.texts.type)))
        return pc.if_else(self._passing(), texts, self.texts)

    def counts(self) -> Counter[str]:
        counted = self._passing()[self.text_of] & self._is_filled
        return Counter({_REASONS[rule]: int((lines & counted).sum()) for rule, lines in self._changed.items()})

    def _passing(self) -> Mask:
        return np.array([reason is None for reason in self.reasons])

    def _remove(self, rule: str, lines: Mask) -> None:
        self._changed[rule] = lines & self.staying
        self.staying &= ~lines

    def _apply_phrases(self, limits: Limits) -> None:
        suspects = np.flatnonzero(_match(self.lines, "(?i)" + "|".join(pattern for _, pattern, _ in _PHRASES)))
        lines = self.lines.take(suspects)
        fatal: dict[int, str] = {}
        for rule, pattern, rejects in _PHRASES:
            if limits[rule]:
                found = np.zeros(len(self.lines), bool)
                found[suspects] = _match(lines, f"(?i){pattern}")
                if rule == "curly_brackets" and limits["allow_formulas"]:
                    doubtful = suspects[found[suspects] & _match(lines, r"\$")]
                    found[doubtful] = ["{" in _without_formulas(line) for line in self.lines.take(doubtful).to_pylist()]
                if rejects:
                    fatal |= dict.fromkeys(np.flatnonzero(found & self.staying).tolist(), _REASONS[rule])
                self._remove(rule, found)
        for line in sorted(fatal, reverse=True):  # so that a text's first such line decides
            text = self.text_of[line]
            self.reasons[text] = fatal[line]
            self.details[text] = f"line {line - np.searchsorted(self.text_of, text) + 1}"

    def _require_sentences(self, least: float) -> None:
        """Every line is a sentence at least, so only texts with few lines are looked into."""
        sentences = np.bincount(self.text_of[self.staying], minlength=len(self.texts))
        doubtful = self.staying & (sentences < least)[self.text_of]
        further = [_further_sentences(batch.to_pylist()) for batch in batches(self.lines.filter(doubtful))]
        np.add.at(sentences, self.text_of[doubtful], np.concatenate([np.zeros(0, np.int64), *further]))
        for text in np.flatnonzero(self._passing() & (sentences < least)):
            self.reasons[text] = _REASONS["min_sentences"]
            self.details[text] = f"{sentences[text]}, min_sentences is {least:g}"


def _match(lines: Any, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(lines, pattern))


def _without_formulas(line: str) -> str:
    """C4 takes a curly bracket for a sign of code, and the extractor writes formulas as TeX."""
    return _BETWEEN_DOLLARS.sub(lambda found: " " if _TEX.search(found[0]) else found[0], line)


def _has_longer_word(lines: pa.Array, longest: float) -> Mask:
    """A paragraph of Chinese is no word, however long it runs without a space."""
    found = np.zeros(len(lines), bool)
    long_lines = np.flatnonzero(np.asarray(pc.binary_length(lines)) > longest)
    words = pc.utf8_split_whitespace(pc.replace_substring_regex(lines.take(long_lines), f"{_UNSPACED}+|፡", " "))
    too_long = np.asarray(pc.utf8_length(words.flatten())) > longest
    found[long_lines[np.asarray(pc.list_parent_indices(words))[too_long]]] = True
    return found


def _count_words(lines: pa.Array, enough: float) -> Any:
    """The words in each line, exactly where they are fewer than `enough`."""
    pieces = pc.utf8_split_whitespace(lines, max_splits=int(min(enough, LONGEST)))
    words = np.where(np.asarray(pc.binary_length(lines)), np.asarray(pc.list_value_length(pieces)), 0.0)
    few = np.flatnonzero(words < enough)
    unspaced = np.asarray(pc.count_substring_regex(lines.take(few), _UNSPACED))
    ethiopic_spaces = np.asarray(pc.count_substring(lines.take(few), "፡"))
    words[few] = np.maximum(words[few] + ethiopic_spaces, unspaced / CHARACTERS_IN_A_WORD)
    return words


def _further_sentences(lines: list[str]) -> Indices:
    """How many sentences begin in each line after its first: a word follows a mark that ends one."""
    characters = characters_of(lines)
    tokens = split_tokens(characters)
    is_end = (tokens.ends - tokens.starts == 1) & np.isin(characters.codes[tokens.starts], ENDS)
    telling = is_end | (tokens.kinds & (LETTER | DIGIT) != 0)
    starts, is_end = tokens.starts[telling], is_end[telling]
    begins = ~is_end & np.roll(is_end, 1) & ~run_starts(characters.text_of(starts))
    unmarked = pc.count_substring_regex(pa.array(lines, pa.large_string()), f"{UNMARKED_SENTENCE} ")
    return characters.count_in_texts(starts[begins]) + np.asarray(unmarked, np.int64)
