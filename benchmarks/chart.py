"""`python -m benchmarks.chart > docs/performance.svg` draws the latest result of each headline case."""

import json
from html import escape

from benchmarks.harness import FOLDER

# The label, the case, our field, the peer and its field.
ROWS = (
    (
        "A recipe of 250M tokens",
        "A recipe of 250M tokens from 1 GB of kernel source",
        "recipe_s",
        "etl tokenize",
        "command_s",
    ),
    (
        "1 GB, shuffled best-fit",
        "Shuffled best-fit, 1 GB of kernel source",
        "etl_s",
        "gigatoken, to bare ids",
        "gigatoken_s",
    ),
    ("3 GB to Megatron", "Megatron, 3 GB that does not repeat", "etl_s", "gigatoken, to bare ids", "gigatoken_s"),
    (
        "A crawl to shuffled tokens",
        "A crawl of 5,000 pages to shuffled tokens, of which datatrove read 625",
        "seconds",
        "datatrove, estimated",
        "datatrove_estimated_seconds",
    ),
    (
        "Resize 20,000 images",
        "images over HTTP, resized to 256, 0 ms, against img2dataset",
        "etl_seconds",
        "img2dataset",
        "peer_seconds",
    ),
)
WIDTH, LEFT, LONGEST, STEP = 760, 190, 380, 52


def draw(results):
    height = STEP * len(ROWS) + 40
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif">'
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/><g font-size="13" fill="#222">'
    yield '<text x="10" y="22" font-weight="bold">Seconds, on two cores, each pair to its own scale</text>'
    for number, (label, case, ours, peer, theirs) in enumerate(ROWS):
        top, scale = 40 + STEP * number, LONGEST / max(results[case][ours], results[case][theirs])
        yield f'<text x="10" y="{top + 24}">{escape(label)}</text>'
        for y, name, field, colour in ((top, "etl", ours, "#1f6feb"), (top + 20, peer, theirs, "#aab2bd")):
            seconds = results[case][field]
            yield f'<rect x="{LEFT}" y="{y}" width="{seconds * scale:.1f}" height="18" fill="{colour}"/>'
            yield f'<text x="{LEFT + seconds * scale + 6:.1f}" y="{y + 14}">{seconds:.1f}  {escape(name)}</text>'
    yield "</g></svg>"


if __name__ == "__main__":
    lines = map(json.loads, (FOLDER / "results.jsonl").read_text().splitlines())
    print("\n".join(draw({line["case"]: line for line in lines})))
