"""The fast extractor: small networks that say which lines of a page are its main text.

The first judges each line. Three more judge it again in the light of the first's opinion of the others.
`scripts/train_extractor.py` makes the weights. They and all values between the layers are whole numbers whose sums
stay below 2**24, so float32 matrix products are exact in any order, and every machine gives the same text.
"""

from __future__ import annotations

import functools
import hashlib
import json
from dataclasses import dataclass
from importlib import resources

import numpy as np
import pyarrow as pa

from etl.text.characters import Indices, Mask
from etl.text.web.extract.features import ONE, Features, context_features, line_features
from etl.text.web.extract.layout import Layout
from etl.text.web.extract.outline import CODE, HEADING, PARAGRAPH, ROW, SUBHEADING, Outline, joined
from etl.text.web.extract.spans import sums_before

WEIGHT_ONE = 128
"""The whole number that stands for a weight of 1."""
_LARGEST_VALUE = 1023
# Raise it with any change in this folder that gives a page another text.
_RULES_EDITION = 3
# On a page that leaves no doubt, a line is main text from a chance of this many percent.
_THRESHOLD = 64


@dataclass(frozen=True)
class Network:
    layers: list[Features]
    """Each has a row for each of its outputs: the weights, and last the bias."""

    def chances(self, values: Features) -> Indices:
        """For each line, the chance out of `ONE` that it is main text."""
        for number, layer in enumerate(self.layers):
            if number:
                values.clip(0, _LARGEST_VALUE, out=values)
            # Dividing by a power of two is exact, so it can be done to the weights.
            scaled = np.asarray(layer / WEIGHT_ONE, np.float32)
            values = scaled[:, :-1] @ values
            values += scaled[:, -1:] * ONE
            np.floor(values, out=values)
        logits = values[0].astype(np.float64) / ONE
        return np.asarray(np.rint(ONE / (1 + np.exp(-np.clip(logits, -20, 20)))), np.int64)


def main_texts(outline: Outline) -> pa.Array:
    """The main text of each page, with a line feed after each line but the last. It is empty if a page has no text."""
    chosen = choose_lines(Layout(outline), *_networks()) if len(outline.lines) else np.zeros(0, bool)
    offsets = sums_before(chosen)[np.append(outline.pages.starts, len(chosen))]
    return joined(outline.lines.filter(chosen), offsets, "\n")


def choose_lines(layout: Layout, first: Network, *seconds: Network) -> Mask:
    features = line_features(layout)
    chances = first.chances(features)
    # Many lines have no chance at all, and need no second opinion.
    is_open = (chances > 0) & ~layout.is_comment
    features = np.vstack([each.compress(is_open, axis=1) for each in (features, context_features(layout, chances))])
    certain = ONE * len(seconds)
    chances = np.zeros(layout.count, np.int64)
    chances[is_open] = np.sum([second.chances(features) for second in seconds], axis=0)
    likely = chances * layout.size
    # The bar falls with the square of the typical chance of the page's likely text. So it is high under a clear
    # article, and low on a shop's page, where a high one would lose most of the text.
    typical = layout.page.sums(chances * likely) // np.maximum(layout.page.sums(likely), 1)
    return _completed(layout, 100 * certain * chances >= _THRESHOLD * typical**2) & ~layout.is_comment


def _completed(layout: Layout, chosen: Mask) -> Mask:
    """`chosen` with whole tables, and with the lines that belong between its lines."""
    outline = layout.outline
    is_row, tables = outline.kinds == ROW, outline.tables
    # Half a table says something else than the whole. A table of links, or one that lays out a page, is no such whole.
    size = tables.sums(layout.size)
    is_data = is_row & (tables.sums(layout.size * is_row) == size) & (2 * tables.sums(layout.linked) < size)
    chosen = chosen | (is_data & (3 * tables.sums(layout.size * chosen) > size))
    return np.asarray(chosen | _belongs_between(layout, chosen) | _is_set_off(layout, chosen, is_data))


def _is_set_off(layout: Layout, chosen: Mask, is_data: Mask) -> Mask:
    """Code, formulas and tables with main text on both sides, however they are wrapped."""
    is_special = is_data | (layout.outline.kinds == CODE)
    before = np.maximum.accumulate(np.where(is_special, -1, layout.places))
    after = np.minimum.accumulate(np.where(is_special, layout.count, layout.places)[::-1])[::-1]
    is_inside = (before >= layout.page.starts) & (after < layout.page.ends)
    return np.asarray(is_special & is_inside & chosen[before] & chosen.take(after, mode="clip"))


def _belongs_between(layout: Layout, chosen: Mask) -> Mask:
    """Code beside a line of main text, and a plain paragraph or heading between two, that share their box."""
    boxes, kinds = layout.around[0], layout.outline.kinds
    same_box = boxes[1:] == boxes[:-1]
    after, before = np.append(False, chosen[:-1] & same_box), np.append(chosen[1:] & same_box, False)
    is_plain = np.isin(kinds, (PARAGRAPH, HEADING, SUBHEADING)) & (layout.linked == 0)
    return np.asarray((after & before & is_plain) | ((after | before) & (kinds == CODE)))


def edition() -> str:
    """It is part of a job's identity, so that no job resumes with other weights or other rules for writing text."""
    return f"{_RULES_EDITION}-{hashlib.sha256(_weights()).hexdigest()[:12]}"


def _weights() -> bytes:
    return resources.files(__package__).joinpath("weights.json").read_bytes()


@functools.cache
def _networks() -> list[Network]:
    return [Network([np.array(layer, np.float32) for layer in layers]) for layers in json.loads(_weights())["networks"]]
