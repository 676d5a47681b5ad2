"""`python -m benchmarks.chart > docs/performance.svg` draws the latest result of each headline case."""

import json
from html import escape

from benchmarks.harness import FOLDER

# The label, the case, our field, the peer and its field.
ROWS = (
    ("Tokenize 103 MB", "GPT-2, 103 MB", "etl_s", "datasets.map", "datasets_s"),
    ("", "GPT-2, 103 MB, fastokens patched in", "etl_s", "datasets.map with fastokens", "datasets_s"),
    ("3 GB to Megatron", "Megatron, 3 GB that does not repeat", "etl_s", "gigatoken, to bare ids", "gigatoken_s"),
    ("Sample 100M tokens", "Sample 100M tokens", "etl_s", "datasets, streaming", "datasets_s"),
    (
        "Resize 20,000 images",
        "images over HTTP, resized to 256, 0 ms, against img2dataset",
        "etl_seconds",
        "img2dataset",
        "peer_seconds",
    ),
    ("Reshard small members", "reshard 220,000 small members", "etl_s", "tarfile", "tarfile_s"),
    ("Reshard 1.4 GB of images", "reshard 1.4 GB of images", "etl_s", "zstd pipe", "pipe_s"),
)
WIDTH, LEFT, LONGEST, STEP = 760, 190, 380, 52


def draw(results):
    height = STEP * len(ROWS) + 40
    scale = LONGEST / max(results[case][field] for _, case, ours, _, theirs in ROWS for field in (ours, theirs))
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif">'
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/><g font-size="13" fill="#222">'
    yield '<text x="10" y="22" font-weight="bold">Seconds for the whole command, on two cores</text>'
    for number, (label, case, ours, peer, theirs) in enumerate(ROWS):
        top = 40 + STEP * number
        yield f'<text x="10" y="{top + 24}">{escape(label)}</text>'
        for y, name, field, colour in ((top, "etl", ours, "#1f6feb"), (top + 20, peer, theirs, "#aab2bd")):
            seconds = results[case][field]
            yield f'<rect x="{LEFT}" y="{y}" width="{seconds * scale:.1f}" height="18" fill="{colour}"/>'
            yield f'<text x="{LEFT + seconds * scale + 6:.1f}" y="{y + 14}">{seconds:.1f}  {escape(name)}</text>'
    yield "</g></svg>"


if __name__ == "__main__":
    lines = map(json.loads, (FOLDER / "results.jsonl").read_text().splitlines())
    print("\n".join(draw({line["case"]: line for line in lines})))
