"""Tokenizers of the kinds that people train with: real ones where they can be had, and stand-ins for the others."""

import json
import random
import sysconfig
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, GemmaTokenizer, LlamaTokenizer, PreTrainedTokenizerFast

import etl
from etl.text.tokens.tokenizer import load_tokenizer
from tests.support import documents

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
SMOL, ROBERTA, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base", "google-t5/t5-small"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_SPLIT = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K_SPLIT = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Its file has a real carriage return and line feed where the others have escapes.
DEEPSEEK_SPLIT = (
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
    " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)
SPLITS = {
    "tekken": [(TEKKEN_SPLIT, "isolated")],
    "o200k": [(O200K_SPLIT, "isolated")],
    "olmo2": [(QWEN_SPLIT.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), "removed", True)],
    "deepseek": [(r"\p{N}{1,3}", "isolated"), ("[一-龥぀-ゟ゠-ヿ]+", "isolated"), (DEEPSEEK_SPLIT, "isolated")],
}
BYTE_FALLBACK = ("mistral", "llama2", "gemma")
JOINTS = [
    letter + mark
    for letter in ("a", "'l", "S", "字", "7", "я", "한", "ω", "ب", "क", "の")
    for mark in (" ", "\n", "，", "。", " \u0301", "  ", "\n\n", " a")
]


def qwen_shaped():
    """GPT-2's merges, and behind them enough made-up ones that real texts reach ids above 150,000."""
    model = json.loads(reference(GPT2).backend_tokenizer.to_str())["model"]
    vocabulary = {token: id for token, id in model["vocab"].items() if token != "<|endoftext|>"}
    merges = [tuple(pair) for pair in model["merges"]]
    words = [token for token in vocabulary if token.isascii() and token.isalpha()][:400]
    for pair in ((a, b) for a in words for b in words):
        if len(vocabulary) < 151_000 and "".join(pair) not in vocabulary:
            vocabulary["".join(pair)] = len(vocabulary)
            merges.append(pair)
    built = Tokenizer(models.BPE(vocabulary, merges))
    built.normalizer, built.decoder = normalizers.NFC(), decoders.ByteLevel()
    built.pre_tokenizer = _byte_level([(QWEN_SPLIT, "isolated")])
    built.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    built.add_tokens(["<tool_call>"])
    return PreTrainedTokenizerFast(tokenizer_object=built, eos_token="<|im_end|>", pad_token="<|endoftext|>")


def with_splits(splits):
    """Trained without splits, so that its merges span every joint, and any change of a pre-token changes the ids."""
    built, rng = Tokenizer(models.BPE()), random.Random(0)
    built.pre_tokenizer = _byte_level([])
    texts = [*documents(50), *("".join(rng.choices(JOINTS, k=3)) for _ in range(3000))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    built.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    )
    built.pre_tokenizer, built.decoder = _byte_level(splits), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=built, eos_token="<｜end▁of▁sentence｜>")


def _byte_level(splits):
    steps = [pre_tokenizers.Split(Regex(pattern), *rest) for pattern, *rest in splits]
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(False, use_regex=False)])


@cache
def _pieces_of_real_size():
    """32,000 tokens, trained on Python's own modules. As in SentencePiece's, a space can only begin a token."""
    trained = Tokenizer(models.BPE())
    trained.normalizer = normalizers.Replace(" ", "▁")
    trained.pre_tokenizer = pre_tokenizers.Split(Regex("▁*[^▁\n，。]+|▁+"), "isolated")
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [file.read_text("utf-8")[:30_000].replace("<0x", "") for file in files]
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=32_000, special_tokens=specials, show_progress=False)
    trained.train_from_iterator([*texts, *documents(100, chinese=True)], trainer)
    model = json.loads(trained.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def with_byte_fallback(kind):
    """Those vocabulary and merges in transformers' own classes, or with the normalizer that Llama 2's file has."""
    if kind == "gemma":
        tokenizer = GemmaTokenizer(**_pieces_of_real_size(), add_bos_token=True)
        tokenizer.add_tokens(["\n\n", "\n\n\n", "▁▁", "<table>"])
        return tokenizer
    tokenizer = LlamaTokenizer(**_pieces_of_real_size(), add_bos_token=True)
    if kind == "mistral":
        return tokenizer
    built = tokenizer.backend_tokenizer
    built.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    built.pre_tokenizer = None
    return PreTrainedTokenizerFast(tokenizer_object=built, eos_token="</s>")


@cache
def reference(name):
    if name in SPLITS:
        return with_splits(SPLITS[name])
    if name in BYTE_FALLBACK:
        return with_byte_fallback(name)
    return qwen_shaped() if name == "qwen" else AutoTokenizer.from_pretrained(name)


@cache
def resolved(name, engine="auto"):
    return load_tokenizer(reference(name), engine)


def awkward_texts(tokenizer, count=500):
    rng = random.Random(1)
    blocks = [(0, 0x80), (0x80, 0x900), (0x1100, 0x1200), (0x1AB0, 0x2100), (0x3000, 0xD800), (0xE000, 0x20100)]
    fixed = [" ", "  ", "\t", "\n", "'s", "\t's", "'LL", "the", "12345", *tokenizer.get_added_vocab()][:30]

    def piece():
        return rng.choice(fixed) if rng.random() < 0.5 else chr(rng.randrange(*rng.choice(blocks)))

    generated = ["".join(piece() for _ in range(rng.randint(1, 40))) for _ in range(count)]
    return [*generated, *documents(20), *documents(5, chinese=True), " " * 3000 + "x", "ab" * 3000]


def run(texts, tokenizer, **options):
    frame = dd.from_pandas(pd.DataFrame({"text": texts}), npartitions=2)
    result = etl.tokenize(frame, tokenizer, **options).compute(scheduler="sync")
    return {name: result[name].tolist() for name in ("input_ids", "attention_mask") if name in result}


def padded(tokenizer, texts, max_length):
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    found = tokenizer(texts, truncation=True, padding="max_length", max_length=max_length)
    return {name: found[name] for name in ("input_ids", "attention_mask")}
