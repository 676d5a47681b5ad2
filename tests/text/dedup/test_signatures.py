import hashlib

import mmh3
import numpy as np
import pyarrow as pa
import pytest

from etl.matching import match_rows
from etl.text.characters import LONGEST
from etl.text.dedup.minhash import BINS, minima_of
from etl.text.dedup.signatures import Exact, Near, hash_texts
from tests.prose import chinese, edited, english, jaccard

NEAR = Near("text", 0.8)


def links(texts, method=NEAR):
    found = match_rows(method.sign(pa.table({"text": pa.array(texts, pa.string())})), method)
    return dict(zip(found.copies.tolist(), found.originals.tolist(), strict=True))


def planted(write, shares, method=NEAR):
    """The similarity of each planted copy to its original, and whether it was linked to that original."""
    originals = [write(seed) for seed in range(1200)]
    copies = [edited(text, shares[n % len(shares)], -n - 1) for n, text in enumerate(originals)]
    found = links(originals + copies, method)
    assert all(copy - original == len(originals) for copy, original in found.items())
    return np.array(list(map(jaccard, originals, copies))), np.isin(np.arange(1200) + 1200, list(found))


@pytest.mark.parametrize("write", [english, chinese])
def test_near_finds_close_copies_and_spares_distant_ones(write):
    similarity, removed = planted(write, [0.01, 0.08])
    close, distant = (similarity >= 0.9) & (similarity < 0.96), (similarity <= 0.5) & (similarity > 0.4)
    assert min(close.sum(), distant.sum()) > 100
    assert removed[close].mean() >= 0.98
    assert removed[distant].mean() < 0.01


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.9])
def test_the_threshold_moves_the_cut(threshold):
    similarity, removed = planted(english, [0.005, 0.02, 0.05, 0.15], Near("text", threshold))
    assert removed[similarity >= threshold + 0.07].mean() > 0.95
    assert removed[similarity <= threshold - 0.2].mean() < 0.03


@pytest.mark.parametrize("shingles", [4, 20, 100, 600])
def test_bins_agree_as_often_as_the_sets_overlap_and_vary_no_more_than_permutations(shingles):
    hashes = np.random.default_rng(0).integers(0, 1 << 64, (2000, shingles * 5 // 4), np.uint64)
    counts = np.full(len(hashes), shingles)
    left, right = (minima_of(part.ravel(), counts, 0) for part in (hashes[:, :shingles], hashes[:, -shingles:]))
    agreement = (left == right).mean(axis=1)
    assert agreement.mean() == pytest.approx(0.6, abs=0.005)
    assert agreement.std() < 1.05 * (0.6 * 0.4 / BINS) ** 0.5


def test_signatures_keep_their_values_since_outputs_store_them():
    table = pa.table({"text": [english(0), english(1, 8), chinese(0), "Été à ZÜRICH, c'est très bien", "C++"]})
    signatures = NEAR.sign(table)
    digest = hashlib.sha256(signatures.keys.tobytes() + signatures.sketches.tobytes()).hexdigest()
    assert (NEAR.scheme()["version"], digest[:16]) == (1, "3a6de290afb217a0")


def test_near_ignores_case_punctuation_and_spacing():
    text = english(0)
    assert links([text, text.upper(), text.replace(" ", ",\r\n")]) == {1: 0, 2: 0}


@pytest.mark.parametrize("method", [Exact("text"), NEAR])
def test_short_and_wordless_texts_match_only_their_copies(method):
    texts = ["yes", "no", "yes no", "no yes", "!!!", "???", "😀", "", "好", "Yes", "yes!"]
    texts += ["❤️", "☀️", "✔️", "I love it 😀", "I love it 😡", "C++", "C#"]
    assert links(texts * 2, method) == {n + len(texts): n for n in range(len(texts))}


def test_many_short_texts_do_not_collide():
    assert links([f"item {n}" for n in range(200_000)]) == {}


def test_huge_texts_that_only_begin_alike_are_different():
    start = "same old words " * (LONGEST // 15 + 1)
    assert links([start + english(1), start + english(2), start + english(1)]) == {2: 0}


def test_exact_tells_apart_what_differs_in_one_byte():
    assert links(["a b", "a b ", "A b", "a b"], Exact("text")) == {3: 0}


def test_the_exact_hash_is_128_bit_murmur3():
    low, high = hash_texts(pa.array(["skipped", "文本"]).slice(1))[0].tolist()
    assert low | high << 64 == mmh3.hash128("文本")


@pytest.mark.parametrize("method", [Exact("text"), NEAR])
def test_no_texts_give_no_links(method):
    assert links([], method) == {}
