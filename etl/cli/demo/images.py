"""Drawn pictures in several formats, one of them missing and one broken, with LAION's columns."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path

ORDER = 30
_COLOURS = ("red", "orange", "gold", "green", "teal", "navy", "purple")
_SHAPES = {"triangle": 3, "square": 4, "hexagon": 6, "circle": 90}


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    metadata = folder / "captions" / "part-00000.parquet"
    if not metadata.exists():
        _draw(metadata, folder / "pictures" / "00000")
    job = ["images", "captions", "--images", "pictures/{part}", "-o", "image-shards/{part}"]
    yield "Turn captions and pictures into shards", [*job, "--resize", "128", "--samples-per-shard", "50"]


def _draw(metadata: Path, pictures: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image, ImageDraw

    rng, rows = random.Random(0), []
    pictures.mkdir(parents=True, exist_ok=True)
    for number in range(120):
        colour, shape = rng.choice(_COLOURS), rng.choice(list(_SHAPES))
        extension = ("jpg", "jpg", "png", "webp")[number % 4]
        width, height = rng.randint(160, 400), rng.randint(160, 400)
        picture = (
            Image.new("RGB", (width, height), "white") if extension == "jpg" else Image.new("RGBA", (width, height))
        )
        ImageDraw.Draw(picture).regular_polygon((width / 2, height / 2, 70), _SHAPES[shape], fill=colour)
        picture.save(pictures / f"{number}.{extension}")
        rows.append({"SAMPLE_ID": number, "TEXT": f"one {colour} {shape}", "WIDTH": width, "HEIGHT": height})
    (pictures / "12.jpg").unlink()
    (pictures / "40.jpg").write_text("<html>Not found</html>")
    metadata.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), metadata)
