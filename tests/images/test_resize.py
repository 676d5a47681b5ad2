import hashlib

import numpy as np
import pytest

from etl.images import resize
from etl.images.resize import resized


def noise(height, width, bands):
    data = hashlib.shake_128(b"noise").digest(height * width * bands)
    return np.frombuffer(data, np.uint8).reshape(height, width, bands)


@pytest.mark.parametrize("filter", ["bilinear", "catmull_rom", "lanczos3"])
def test_numpy_gives_the_bytes_of_the_native_resizer(monkeypatch, filter):
    rng, cases = np.random.default_rng(0), []
    for number in range(150):
        height, width = map(int, rng.integers(1, rng.choice([12, 60, 400]), 2))
        eighths = rng.choice([1, 8])
        starts = [rng.integers(0, side * eighths) / eighths for side in (width, height)]
        box = tuple(
            (start, rng.integers(1, (side - start) * eighths + 1) / eighths)
            for start, side in zip(starts, (width, height), strict=True)
        )
        size = tuple(map(int, rng.integers(1, 40, 2)))
        cases.append((noise(height, width, 3 if number % 3 else 1), size, filter, box if number % 2 else None))
    expected = [resized(*case) for case in cases]
    monkeypatch.setattr(resize, "native", None)
    for case, pixels in zip(cases, expected, strict=True):
        assert np.array_equal(resized(*case), pixels), (case[0].shape, *case[1:])


@pytest.mark.parametrize(
    ("filter", "digest"),
    [("bilinear", "f63e08dbbcfb6ecf"), ("catmull_rom", "1dabab10b1cd408c"), ("lanczos3", "b9d969eee9645189")],
)
def test_every_machine_gives_these_bytes(filter, digest):
    pixels = resized(noise(193, 257, 3), (133, 100), filter, ((0, 256.5), (0, 192.25)))
    assert hashlib.sha256(pixels.tobytes()).hexdigest()[:16] == digest
