import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from etl.text import word_hashes
from etl.text.word_hashes import words_of

WORD = st.text("abcXYZ09éÉßжЖ𝐀", min_size=1, max_size=30) | st.sampled_from("中文の")
GAP = st.sampled_from([" ", "\r\n", "_", "—", "😀", "\0", "，"])


def hashes(texts):
    found = [[] for _ in texts]
    for words in words_of(pa.chunked_array([["left out", *texts]]).slice(1)):
        for row, own in enumerate(np.split(words.hashes, words.bounds[1:-1]), words.rows.start):
            found[row] += own.tolist()
    return found


@given(st.lists(st.lists(WORD, max_size=8), min_size=1, max_size=5), GAP)
def test_two_words_have_one_hash_if_and_only_if_they_are_equal_but_for_case(texts, gap):
    found = hashes([gap.join(words) for words in texts])
    assert list(map(len, found)) == list(map(len, texts))
    lower = pc.utf8_lower(pa.array([word for words in texts for word in words], pa.string())).to_pylist()
    flat = [value for values in found for value in values]
    assert len(set(lower)) == len(set(flat)) == len(set(zip(lower, flat, strict=True)))


def test_each_character_of_a_script_without_spaces_is_a_word():
    joined, spaced = hashes(["用Python写3个", "用 python 写 3 个"])
    assert joined == spaced
    assert len(joined) == 5


def test_a_shingle_stays_within_its_text():
    [words] = words_of(pa.array(["a b c", "", "a", "b c a b"]))
    shingles, counts = words.shingles(2)
    assert counts.tolist() == [2, 0, 0, 3]
    assert shingles[[0, 1]].tolist() == shingles[[4, 2]].tolist()
    assert words.shingles(20)[1].tolist() == [0] * 4


def test_a_long_text_is_taken_in_windows_that_miss_no_word(monkeypatch):
    long = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    whole = hashes([long, "after"])
    monkeypatch.setattr(word_hashes, "LONGEST", 500)
    monkeypatch.setattr(word_hashes, "OVERLAP", 100)
    cut = hashes([long, "after"])
    assert len(cut[0]) > len(whole[0])
    assert list(map(set, cut)) == list(map(set, whole))
