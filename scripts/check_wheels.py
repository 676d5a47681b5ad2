"""Check that `pip install '.[web]'` finds a wheel for every dependency on each supported platform. It needs uv.

python scripts/check_wheels.py [UV]
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
PLATFORMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin")


def resolve(uv, python, platform, *flags):
    command = [uv, "pip", "compile", PYPROJECT, "--extra", "web", "--quiet", "--no-header", "--no-annotate"]
    target = ["--python-version", python, "--python-platform", platform]
    return subprocess.run([*command, *target, *flags], capture_output=True, text=True)


def problem(uv, python, platform):
    """pip takes the newest version even if it has no wheel, so an older version that has one is not enough."""
    newest, wheels = resolve(uv, python, platform), resolve(uv, python, platform, "--only-binary", ":all:")
    for result in (newest, wheels):
        if result.returncode:
            return result.stderr.strip()
    to_build = sorted(set(newest.stdout.split()) - set(wheels.stdout.split()))
    return f"there is no wheel of {', '.join(to_build)}" if to_build else None


def main(uv="uv"):
    targets = list(product(PYTHONS, PLATFORMS))
    with ThreadPoolExecutor(len(targets)) as pool:  # the time goes in waiting for the registry
        problems = list(pool.map(lambda target: problem(uv, *target), targets))
    for (python, platform), found in zip(targets, problems, strict=True):
        print(f"Python {python} on {platform}: {found or 'all wheels'}")
    return 1 if any(problems) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
