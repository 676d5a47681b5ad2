"""`python -m benchmarks [NAME ...]` runs these benchmarks, or all of them."""

import sys
from importlib import import_module

from benchmarks.harness import FOLDER

NAMES = (
    "tokenize", "tokens", "memory", "chat", "sample", "inputs", "clean", "dedup", "web", "crawl", "languages",
    "privacy", "recipe", "rebuild", "images", "curate", "reshard", "passages", "selection", "models", "scale",
    "grep", "watching",
)  # fmt: skip

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from {', '.join(NAMES)}.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        import_module(f"benchmarks.{name}").main()
