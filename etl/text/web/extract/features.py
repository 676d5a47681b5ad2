"""The measures by which the model tells a page's main text from the rest. Each has a value from 0 to 1 for each line.

Sums are of whole numbers, and the rest is division and square roots, which every processor rounds alike. So a page's
measures depend neither on the machine nor on the other pages of its batch.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl.text.characters import Indices, Mask
from etl.text.web.extract.hints import HINTS, hints_in
from etl.text.web.extract.outline import CODE, HEADING, TITLE, Outline
from etl.text.web.extract.spans import Spans, sums_before

Features = NDArray[np.float32]
"""A row for each measure and a column for each line, in whole numbers from 0 to `ONE`."""
ONE = 63

_ENDINGS = {**dict.fromkeys('.!?。！？।؟"”’)）」', 1), **dict.fromkeys(":：", 2), **dict.fromkeys("…]»›→>", 3)}
_ENDINGS |= dict.fromkeys("0123456789", 4)
_LEVELS = 3
# A line holds prose by as much as it is longer than a label.
_LABEL_LENGTH, _LONGEST_PROSE = 40, 1000


class Layout:
    """The lines of some pages and the boxes around them. A box is a page, or a block of two lines or more."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.count = outline, len(outline.lines)
        self.places = np.arange(self.count)
        self.page_of = np.repeat(np.arange(len(outline.titles)), outline.pages.ends - outline.pages.starts)
        self.page = outline.pages.take(self.page_of)
        """For each line, the lines of its page."""
        characters = np.maximum(np.asarray(pc.utf8_length(outline.lines)), 1)
        encoded = np.asarray(pc.binary_length(outline.lines))
        # A character of three bytes, as in Chinese, says about as much as three letters. One of two is a letter.
        self.size: Indices = np.where(encoded > 2 * characters, encoded, characters)
        self.linked: Indices = np.minimum(outline.linked, characters) * self.size // characters
        unlinked = self.size - self.linked
        self.prose: Indices = np.clip(unlinked - _LABEL_LENGTH, 0, _LONGEST_PROSE) + unlinked // 16

        starts, ends = outline.holders
        is_new = (np.diff(starts, prepend=-1) != 0) | (np.diff(ends, prepend=-1) != 0)
        is_page = (starts == self.page.starts[starts]) & (ends == self.page.ends[starts])
        self.boxes = outline.holders.take(is_new & ((ends - starts > 1) | is_page))
        self.around = self.boxes.around(self.count, _LEVELS)

        self.names = outline.names.dictionary_encode()
        looks = np.asarray(self.names.indices, np.int64) * len(outline.tags.dictionary) + outline.tags.indices
        own, outer = np.unique(looks, return_inverse=True)[1][outline.holders.around(self.count, 2)]
        self.style = self.groups(own * len(starts) + outer)[1]
        """The same for the lines of a page whose block, and the one around it, have the same tag and names."""

    def groups(self, values: Indices) -> tuple[Indices, Indices]:
        """The first line of each group of a page's lines with one value, and the group of each line."""
        return np.unique(values * len(self.outline.titles) + self.page_of, return_index=True, return_inverse=True)[1:]

    def in_style(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.style, values)[self.style]

    def before(self, values: Indices) -> Indices:
        """The sum of `values` in the earlier lines of each line's page."""
        return Spans(self.page.starts, self.places).sums(values)

    def first(self, marked: Mask) -> Indices:
        """For each line, the first marked line of its page, or the page's first if none is."""
        found = np.append(np.flatnonzero(marked), self.count)
        first = found[np.searchsorted(found, self.page.starts)]
        return np.where(first < self.page.ends, first, self.page.starts)

    def closeness(self, values: Indices) -> tuple[NDArray[Any], Spans]:
        """How much of `values` lies close under each box, as a share of its page's most, and each line's best box."""
        near, far = (np.bincount(level, values, len(self.boxes.starts)) for level in self.around[:2])
        held, page_of = 2 * near + far + 1, self.page_of[self.boxes.starts]
        most = np.zeros(len(self.outline.titles))
        np.maximum.at(most, page_of, held)
        best = np.flatnonzero(held == most[page_of])
        return held / most[page_of], self.boxes.take(best[np.searchsorted(page_of[best], self.page_of)])


def line_features(layout: Layout) -> Features:
    """What each line, its neighbours and its boxes look like."""
    lines, kinds, places, boxes = layout.outline.lines, layout.outline.kinds, layout.places, layout.boxes
    last = pc.index_in(pc.utf8_slice_codeunits(lines, -1), pa.array(list(_ENDINGS), lines.type)).fill_null(-1)
    endings = np.array([*_ENDINGS.values(), 0])[np.asarray(last)]
    firsts, copy_of = layout.groups(np.asarray(lines.dictionary_encode().indices, np.int64))
    in_title = _in_title(layout)
    title = layout.first(np.where(layout.page.sums(in_title) > 0, in_title, kinds == TITLE))
    prose_before, all_prose = layout.before(layout.prose), layout.page.sums(layout.prose) + 1

    size, line_counts, box_title = boxes.sums(layout.size), boxes.ends - boxes.starts, title[boxes.starts]
    closeness, best = layout.closeness(layout.prose)
    of_boxes = [
        boxes.sums(layout.prose) / all_prose[boxes.starts],
        boxes.sums(layout.linked) / size,
        boxes.sums(layout.size * (endings == 1)) / size,
        _scale(size / line_counts),
        _scale(line_counts),
        closeness,
        (boxes.starts <= box_title) & (box_title < boxes.ends),
    ]
    own = [
        _scale(layout.size),
        layout.linked / layout.size,
        endings == 1,
        np.isin(kinds, (TITLE, HEADING, HEADING + 1)),
    ]
    neighbours = np.maximum(places - 1, layout.page.starts), np.minimum(places + 1, layout.page.ends - 1)
    measures = [
        *own,
        *(measure[neighbour] for neighbour in neighbours for measure in own),
        *(kinds == np.arange(CODE + 1)[:, None]),
        *(endings == np.arange(2, 5)[:, None]),
        _scale(np.bincount(copy_of)[copy_of] - 1) * 4,
        firsts[copy_of] < places,
        in_title,
        np.asarray(pc.match_substring_regex(lines, "©|@|https?:|www\\.")),
        (places - layout.page.starts) / (layout.page.ends - layout.page.starts),
        prose_before / all_prose,
        places < title,
        _scale(np.abs(prose_before - prose_before[title])),
        places < best.starts,
        places >= best.ends,
        _scale(all_prose),
        best.sums(layout.prose) / all_prose,
        layout.in_style(layout.prose) / all_prose,
        layout.in_style(layout.linked) / layout.in_style(layout.size),
        _scale(np.bincount(layout.style)[layout.style] - 1) * 2,
    ]
    in_boxes = _whole(of_boxes)[:, layout.around].reshape(-1, layout.count)
    return np.vstack([_hint_features(layout, all_prose), _whole(measures), in_boxes])


def context_features(layout: Layout, chances: Indices) -> Features:
    """What a first opinion, the `chances` out of `ONE` that each line is main text, says of its surroundings."""
    places, boxes, page = layout.places, layout.boxes, layout.page
    likely, size = chances * layout.size, ONE * layout.size
    likely_before, size_before = sums_before(likely), sums_before(size)
    all_likely, earlier = page.sums(likely) + 1, layout.before(likely)
    closeness, best = layout.closeness(likely)
    of_boxes = [boxes.sums(likely) / boxes.sums(size), boxes.sums(likely) / all_likely[boxes.starts], closeness]
    reach = np.array([-12, -4, -1, 1, 4, 12])[:, None]
    near = places + (reach > 0)
    far = np.clip(near + reach, page.starts, page.ends)
    measures = [
        chances / ONE,
        *(np.abs(likely_before[far] - likely_before[near]) / (np.abs(size_before[far] - size_before[near]) + 1)),
        earlier / all_likely,
        _scale(earlier / ONE),
        _scale((all_likely - earlier - likely) / ONE),
        places < best.starts,
        places >= best.ends,
        best.sums(likely) / all_likely,
        _scale(all_likely / ONE),
        layout.in_style(likely) / layout.in_style(size),
        layout.in_style(likely) / all_likely,
    ]
    return np.vstack([_whole(measures), _whole(of_boxes)[:, layout.around].reshape(-1, layout.count)])


def _in_title(layout: Layout) -> Mask:
    """Which headings the page's title repeats."""
    outline, found = layout.outline, np.zeros(layout.count, bool)
    headings = np.flatnonzero(np.isin(outline.kinds, (TITLE, HEADING)) & (layout.size > 12))
    pairs = zip(outline.lines.take(headings).to_pylist(), layout.page_of[headings].tolist(), strict=True)
    found[headings] = [line in outline.titles[page] for line, page in pairs]
    return found


def _hint_features(layout: Layout, all_prose: Indices) -> Features:
    """Two measures for each hint: how far a line is in small blocks that have it, and in large ones.

    A "sidebar" that holds most of the page's prose is no sidebar, and an "article" that holds little is a teaser.
    """
    holders = layout.outline.holders
    bits = hints_in(layout.names) | hints_in(layout.outline.tags)
    hinted = np.flatnonzero(bits)
    block, hint = np.nonzero(bits[hinted, None] >> np.arange(HINTS) & 1)
    blocks = holders.take(hinted[block])
    share = blocks.sums(layout.prose) / all_prose[blocks.starts]
    steps = np.zeros((2 * HINTS, layout.count + 1), np.int32)
    for rows, amounts in ((hint, np.square(1 - share)), (hint + HINTS, share)):
        amounts = (ONE * amounts).astype(np.int32)
        np.add.at(steps.ravel(), rows * steps.shape[1] + blocks.starts, amounts)
        np.subtract.at(steps.ravel(), rows * steps.shape[1] + blocks.ends, amounts)
    return np.asarray(np.minimum(steps.cumsum(axis=1, dtype=np.int32)[:, :-1], ONE), np.float32)


def _whole(measures: list[Any]) -> Features:
    return np.asarray(np.rint(np.minimum(np.array(measures, np.float32), 1) * ONE))


def _scale(amounts: NDArray[Any]) -> NDArray[Any]:
    """A count or a length up to 20,000, on a scale from 0 to 1 that is finer for small ones."""
    return np.asarray(np.sqrt(np.sqrt(amounts)) / 12)
