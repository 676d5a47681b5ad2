"""Reading a tokenizer.json: its steps, and the kind of tokenizer that they make."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import msgspec

SPACE = "\u2581"
"""What SentencePiece writes for a space."""

_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_PREPEND_SPACE = {"type": "Prepend", "prepend": SPACE}
# Gemma's. It finds nothing, since the normalizer has left no space.
_SPLIT_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}


def fields(data: bytes) -> dict[str, Any]:
    """The fields of a JSON object, each still as JSON."""
    return msgspec.json.decode(data, type=dict[str, msgspec.Raw])


def outline(definition: bytes) -> dict[str, Any]:
    """A tokenizer.json without its vocabulary and merges, which are nearly all of it."""
    config = fields(definition)
    model = {name: raw for name, raw in fields(config["model"]).items() if name not in ("vocab", "merges")}
    return dict(msgspec.json.decode(msgspec.json.encode({**config, "model": model})))


def normalizer_steps(config: dict[str, Any]) -> list[dict[str, Any]]:
    normalizer = config["normalizer"]
    return list(normalizer.get("normalizers", [normalizer])) if normalizer else []


def normalizer_types(config: dict[str, Any]) -> set[str]:
    return {step["type"] for step in normalizer_steps(config)}


def pre_tokenizer_steps(config: dict[str, Any]) -> list[dict[str, Any]]:
    splitter = config["pre_tokenizer"]
    return list(splitter.get("pretokenizers", [splitter])) if splitter else []


def is_plain_bpe(model: dict[str, Any]) -> bool:
    """Whether this is BPE without dropout or word markers."""
    extras = ("dropout", "continuing_subword_prefix", "end_of_word_suffix")
    return model["type"] == "BPE" and not any(model.get(extra) for extra in extras)


def is_sentencepiece_bpe(config: dict[str, Any]) -> bool:
    """Whether this is BPE with byte fallback on text whose spaces are marked, as in Llama 2, Mistral and Gemma."""
    model, normalizers, splitters = config["model"], normalizer_steps(config), pre_tokenizer_steps(config)
    if not is_plain_bpe(model) or not model.get("byte_fallback") or model.get("ignore_merges"):
        return False
    if normalizers:
        return normalizers in ([_MARK_SPACES], [_PREPEND_SPACE, _MARK_SPACES]) and splitters in ([], [_SPLIT_AT_SPACES])
    return [(step["type"], step.get("replacement")) for step in splitters] == [("Metaspace", SPACE)]


def has_plain_byte_fallback(vocabulary: Collection[str], merges: bytes) -> bool:
    """Whether every character has tokens, and those that stand for bytes take part in no merge."""
    # Gemma has a token for the tab and none for its byte.
    covered = (f"<0x{byte:02X}>" in vocabulary or (byte < 0x80 and chr(byte) in vocabulary) for byte in range(0x100))
    return all(covered) and SPACE in vocabulary and b"<0x" not in bytes(merges)
