"""The report's sections on images: their sizes and shapes, and near copies beside the images that stayed."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise

import msgspec
import numpy as np
from PIL import Image

from etl.base.errors import EtlError
from etl.base.inputs import InputFile
from etl.base.tars.archive import Archive
from etl.base.tars.sample_keys import split_name
from etl.base.tars.tar import TarReader, text
from etl.images.copies import EXAMPLES, Example
from etl.images.decode import FORMATS
from etl.images.extensions import image_among, is_image_extension
from etl.report.charts import Axis, Chart
from etl.report.samples import BYTES_OF_A_FILE, ROWS_IN_A_FILE
from etl.run.output import Folder

_BARS = 30


@dataclass
class ImageSections:
    charts: list[tuple[str, Chart | None]] = field(default_factory=list)
    """Each with its title."""
    copies: list[Example] = field(default_factory=list)


def image_sections(folder: Folder, files: Sequence[InputFile], problems: list[str]) -> ImageSections:
    """From the first samples of the shards among `files`. Both lists are empty for an output without images."""
    sizes: list[tuple[int, int]] = []
    sections = ImageSections()
    for file in files:
        try:
            sizes += _measured(file) if file.name.endswith((".tar", ".tar.zst")) else ()
        except EtlError as error:
            problems.append(f"{file.name} could not be read: {error}")
    if sizes:
        sections.charts = [
            ("Image sizes", _histogram([min(size) for size in sizes], "the shorter side in pixels")),
            ("Aspect", _histogram([width / height for width, height in sizes], "width over height")),
        ]
    if (folder.state / EXAMPLES).stat():
        try:
            sections.copies = msgspec.json.decode((folder.state / EXAMPLES).read(), type=list[Example])
        except msgspec.DecodeError as error:
            problems.append(f"{folder.state / EXAMPLES} could not be read: {error}")
    return sections


def _measured(file: InputFile) -> list[tuple[int, int]]:
    """The size of each of the first samples that has an image."""
    found = []
    samples = groupby(TarReader(Archive.open(file)), lambda member: split_name(member.name)[0])
    for _, members in islice(samples, ROWS_IN_A_FILE):
        held, end = {}, 0
        for member in members:
            extension, end = text(split_name(member.name)[1]).lower(), member.offset + member.size
            if member.size > BYTES_OF_A_FILE:
                break
            if member.kind == "file" and is_image_extension(extension):
                held[extension] = member.content()
        if (image := image_among(list(held))) and (size := _size_of(held[image])):
            found.append(size)
        if end > BYTES_OF_A_FILE:
            break
    return found


def _size_of(data: bytes) -> tuple[int, int] | None:
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            return image.size if min(image.size) else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None  # The sheet of samples shows it as unreadable.


def _histogram(values: Sequence[float], what: str) -> Chart | None:
    # A few outliers would squeeze all others into one bar, so they join the outer ones.
    low, high = np.percentile(values, 1, method="lower"), np.percentile(values, 99, method="higher")
    edges = np.linspace(low, high, _BARS + 1 if high > low else 2)
    counts = np.histogram(np.clip(values, low, high), edges)[0].tolist()
    labels = [f"{a:,.4g} to {b:,.4g}: {count:,}" for (a, b), count in zip(pairwise(edges), counts, strict=True)]
    figures = f"least {min(values):,.4g}, median {np.median(values):,.4g}, most {max(values):,.4g}"
    across = Axis.over(what, float(low), float(high), has_more=bool(min(values) < low or max(values) > high))
    return Chart.of(counts, labels, across, "images", f"In a sample of {len(values):,}: {figures}.")
