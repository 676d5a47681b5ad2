"""Train the fast extractor on labelled pages, and write its weights. It takes a few minutes.

    python -m scripts.train_extractor PAGES.jsonl.zst

benchmarks/pages.py describes the file. A fifth of the sites is left out, for `python -m benchmarks web` to measure on.
"""

import html
import itertools
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.pages import fold_of, read_rows, shingles
from etl.text.web.extract import model
from etl.text.web.extract.features import ONE, Layout, context_features, line_features
from etl.text.web.extract.hints import HINTS
from etl.text.web.extract.nodes import Nodes, parse
from etl.text.web.extract.outline import Outline

CREDIT = "Trained on the development pages of Murrough Foley's Web Content Extraction Benchmark (CC BY 4.0)."
HIDDEN = (48, 16)
EPOCHS, BATCH, RATE, DECAY, DROPOUT = 12, 512, 3e-3, 0.2, 0.2
HINT_ROWS = slice(2 * HINTS)
# With this, no sum in a layer reaches 2**24.
LARGEST_WEIGHT = 2
COMMENTED = 0.3
THREADS = [
    (
        '<div id="comments"><h2>Comments</h2><ol class="comment-list">{}</ol></div>',
        '<li class="comment"><article class="comment-body"><div class="comment-author">Reader {number} says:</div>'
        '<div class="comment-content">{text}</div><div class="reply"><a href="#">Reply</a></div></article></li>',
    ),
    (
        '<div class="comments"><h4>Responses</h4><dl>{}</dl></div>',
        '<dt class="comment-author"><a href="#">user{number}</a> said...</dt><dd class="comment-body">{text}</dd>',
    ),
    ("<section>{}</section>", '<div class="comment"><b>Guest {number}</b><div class="text">{text}</div></div>'),
    ('<div id="comments"><ul>{}</ul></div>', '<li><div>{text}</div><a href="#">March {number}, 2019</a></li>'),
]


def layout_of(pages):
    nodes = Nodes()
    for page in pages:
        nodes.add(parse(page["html"]))
    return Layout(Outline(nodes))


def with_comments(pages):
    """Copies of some articles with a thread of comments under them, since few of the labelled ones have a long one."""
    rng = random.Random(0)
    posts = [line for page in pages if page["kind"] == "forum" for line in page["main_text"].splitlines()]
    posts = [html.escape(line) for line in posts if 40 < len(line) < 900]
    for page in pages:
        if page["kind"] != "article" or rng.random() > COMMENTED:
            continue
        document, wanted = parse(page["html"]), " ".join(plain_words(page["main_text"]))
        words = {element: plain_words(element.text) for element in document.select("p")}
        main = [element for element, own in words.items() if len(own) > 8 and " ".join(own) in wanted]
        around = list(main[-1].ancestors)[:-3] if main else []
        if not around:
            continue
        outer, comment = rng.choice(THREADS)
        comments = []
        for number in range(int(2 ** rng.uniform(1, 6.5))):
            text = "".join(f"<p>{post}</p>" for post in rng.sample(posts, rng.choice([1, 1, 2, 4])))
            comments.append(comment.format(number=number, text=text))
        rng.choice(around[:3]).insert_adjacent_html("afterend", outer.format("".join(comments)))
        yield page | {"html": document.html}


def plain_words(text):
    """Only ASCII counts, since some pages were stored with another encoding than their labels."""
    return re.findall(r"[a-z0-9]+", text.lower())


def targets(lines, label):
    """How much of each line is in the label, and how much getting it right adds to the page's F1."""
    wanted = plain_words(label)
    runs = Counter(shingles(wanted, 4))
    whole = Counter(tuple(plain_words(part)) for part in re.split(r"\n| \| ", label))
    split = [plain_words(line) for line in lines]
    shares = np.zeros(len(lines))
    # Long lines claim their words first, so that a teaser which repeats some of them gets none.
    for place in sorted(range(len(lines)), key=lambda place: -len(split[place])):
        own = shingles(split[place], 4)
        left = runs if len(split[place]) >= 4 else whole
        shares[place] = sum(left[run] > 0 for run in own) / max(len(own), 1)
        if shares[place] > 0.5:
            left.subtract(own)
    shares = np.clip(shares * 1.6 - 0.2, 0, 1)
    sizes = np.array([len(words) for words in split]) + 2.0
    return shares, np.minimum(sizes / (len(wanted) + 100), 0.1)


def examples(pages, layout):
    lines = layout.outline.lines.to_pylist()
    spans = zip(pages, *layout.outline.pages, strict=True)
    return np.hstack([targets(lines[start:end], page["main_text"]) for page, start, end in spans]).astype(np.float32)


def train(features, shares, weights, seed=0):
    """Weighted logistic loss, by AdamW. Lines are drawn by the root of their weight, which keeps the rest."""
    rng = np.random.default_rng(seed)
    inputs, roots = np.ascontiguousarray(features.T) / ONE, np.sqrt(weights)
    sizes = (len(features), *HIDDEN, 1)
    layers = [rng.normal(0, a**-0.5, (b, a + 1)).astype(np.float32) for a, b in itertools.pairwise(sizes)]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    steps = EPOCHS * len(inputs) // BATCH
    draws = rng.choice(len(inputs), (steps, BATCH), p=roots.astype(float) / roots.sum(dtype=float))
    for step, drawn in enumerate(draws, 1):
        kept = rng.random((BATCH, len(features)), np.float32) > DROPOUT
        kept[: BATCH // 8, HINT_ROWS] = False  # as on a site whose class names say nothing
        values = [inputs[drawn] * kept / np.float32(1 - DROPOUT)]
        for layer in layers:
            sums = values[-1] @ layer[:, :-1].T + layer[:, -1]
            values.append(sums if layer is layers[-1] else np.maximum(sums, 0))
        chances = 1 / (1 + np.exp(-np.clip(values[-1][:, 0], -30, 30)))
        error = ((chances - shares[drawn]) * roots[drawn])[:, None]
        rate = RATE * min(step / 200, 1 - step / steps)
        for number, layer in reversed(list(enumerate(layers))):
            slope = np.hstack([error.T @ values[number], error.sum(axis=0)[:, None]])
            error = (error @ layer[:, :-1]) * (values[number] > 0) if number else error
            means[number] += 0.1 * (slope - means[number])
            squares[number] += 0.01 * (slope**2 - squares[number])
            layer -= rate * (means[number] / (np.sqrt(squares[number]) + 1e-6) + DECAY * layer)
            np.clip(layer, -LARGEST_WEIGHT, LARGEST_WEIGHT, out=layer)
    return model.Network([np.rint(layer * model.WEIGHT_ONE) for layer in layers])


def train_both(layout, features, shares, weights, folds):
    """The second network learns from the first's opinion of pages that it has not seen, as it will have to use it."""
    chances, odd = np.zeros(layout.count, np.int64), folds[layout.page_of] % 2 == 1
    for half in (odd, ~odd):
        chances[half] = train(features[:, ~half], shares[~half], weights[~half]).chances(features[:, half])
    both = np.vstack([features, context_features(layout, chances)])
    return train(features, shares, weights), train(both, shares, weights)


def main(path):
    pages = [page for page in read_rows(path) if fold_of(page) and page["main_text"]]
    pages += list(with_comments(pages))
    layout, folds = layout_of(pages), np.array([fold_of(page) for page in pages])
    networks = train_both(layout, line_features(layout), *examples(pages, layout), folds)
    weights = [[layer.astype(int).tolist() for layer in network.layers] for network in networks]
    text = json.dumps({"credit": CREDIT, "networks": weights}, separators=(",", ":"))
    Path(model.__file__).with_name("weights.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
