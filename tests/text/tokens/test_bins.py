import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl.text.tokens.bins import best_fit, concatenate

cases = given(st.lists(st.integers(0, 40), max_size=60).map(lambda x: np.array(x, np.int64)), st.integers(1, 16))
quick = settings(derandomize=True, deadline=None, max_examples=150)


def sizes(rows):
    return [rows.lengths[a:b].tolist() for a, b in itertools.pairwise(rows.bounds)]


def positions(rows):
    return [p for start, length in zip(rows.starts, rows.lengths, strict=True) for p in range(start, start + length)]


@quick
@cases
def test_concatenating_keeps_order_and_fills_every_row_but_the_last(lengths, width):
    rows = concatenate(lengths, width)
    assert positions(rows) == list(range(lengths.sum()))
    full, rest = divmod(lengths.sum(), width)
    assert [sum(row) for row in sizes(rows)] == [width] * full + [rest] * bool(rest)
    assert set(np.cumsum(lengths)) - {0} <= set(rows.starts + rows.lengths)


@quick
@cases
def test_best_fit_places_every_token_once_and_cuts_only_long_documents(lengths, width):
    rows = best_fit(lengths, width)
    assert sorted(positions(rows)) == list(range(lengths.sum()))
    assert all(0 < sum(row) <= width for row in sizes(rows))
    expected = [min(width, n - at) for n in lengths for at in range(0, n, width)]
    assert rows.lengths[np.argsort(rows.starts)].tolist() == expected


@quick
@cases
def test_best_fit_fills_rows_as_the_textbook_loop_does(lengths, width):
    used = []
    for size in sorted((min(width, n - at) for n in lengths for at in range(0, n, width)), reverse=True):
        fullest = max((u for u in used if u + size <= width), default=0)
        if fullest:
            used.remove(fullest)
        used.append(fullest + size)
    assert sorted(map(sum, sizes(best_fit(lengths, width)))) == sorted(used)


@pytest.fixture
def web_lengths():
    return np.random.default_rng(0).lognormal(6.4, 1.0, 3000).astype(np.int64) + 1


def test_best_fit_pads_under_one_percent_on_lengths_like_the_webs(web_lengths):
    assert web_lengths.sum() / (len(sizes(best_fit(web_lengths, 2048))) * 2048) > 0.99


def test_best_fit_does_not_sort_the_rows_by_document_length(web_lengths):
    first, second = np.array_split(np.diff(best_fit(web_lengths, 2048).bounds), 2)
    assert first.mean() == pytest.approx(second.mean(), rel=0.15)
