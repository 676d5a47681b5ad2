"""One archive of small meshes with their captions, to split into shards."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from pathlib import Path

from etl.base.streams.compression import WITH_CHECKSUM, zstd
from etl.base.tars.tar import END, file_header, padding

ORDER = 40


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    archive = folder / "meshes.tar.zst"
    if not archive.exists():
        members = (file_header(name.encode(), len(data)) + data + padding(len(data)) for name, data in _members())
        archive.write_bytes(zstd.compress(b"".join(members) + END, options=WITH_CHECKSUM))
    arguments = ["reshard", archive.name, "-o", "mesh-shards", "--samples-per-shard", "1000"]
    yield "Split an archive into WebDataset shards, with no sample torn apart", arguments


def _members() -> Iterator[tuple[str, bytes]]:
    rng = random.Random(0)
    for number in range(2500):
        corners = rng.randint(3, 12)
        lines = [f"v {rng.random():.3f} {rng.random():.3f} {rng.random():.3f}" for _ in range(corners)]
        lines += [f"f 1 {corner} {corner + 1}" for corner in range(2, corners)]
        yield f"{number:06d}.obj", "\n".join(lines).encode()
        yield f"{number:06d}.txt", f"a fan of triangles with {corners} corners".encode()
        yield f"{number:06d}.json", json.dumps({"corners": corners}).encode()
