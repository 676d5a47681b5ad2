import io
import random
from itertools import pairwise

import pytest
import zstandard

from etl.base.errors import OutputError, UsageError
from etl.base.tars.tar import END
from etl.sinks.shards.file import ShardFormat, ShardWriter


def written(chunks, threads=1):
    out = io.BytesIO()
    with ShardWriter(out.write, ShardFormat(), threads) as writer:
        writer.write(chunks)
    return out.getvalue()


@pytest.mark.parametrize("compression", ["zstd", "none"])
@pytest.mark.parametrize("noise", [1.0, 0.5, 0.02])
def test_the_cap_is_hard_and_nearly_reached(compression, noise):
    for seed in range(6):
        rng = random.Random(seed)
        cap = rng.randrange(60_000, 400_000)
        out = io.BytesIO()
        with ShardWriter(out.write, ShardFormat(max_size=cap, compression=compression)) as writer:
            while writer.fits(size := 512 * rng.randint(1, 5)):
                writer.write([rng.randbytes(int(size * noise)).ljust(size, b"\0")])
        assert 0.95 * cap <= writer.size == len(out.getvalue()) <= cap


@pytest.mark.parametrize("head", [0, 300_000])
def test_bytes_depend_on_neither_threads_nor_chunks(head):
    rng = random.Random(0)
    data = rng.randbytes(head) + b"".join(rng.randbytes(200) * rng.randint(1, 400) for _ in range(200))
    assert len(data) > 6 << 20  # several of zstd's jobs
    cuts = [0, *sorted(rng.sample(range(len(data)), 900)), len(data)]
    assert written([data]) == written([data[a:b] for a, b in pairwise(cuts)], threads=3)


def test_a_shard_is_one_frame_with_a_checksum():
    stored = written([b"x" * 512])
    first_frame = zstandard.ZstdDecompressor().decompressobj()
    assert first_frame.decompress(stored) == b"x" * 512 + END
    assert first_frame.eof and not first_frame.unused_data
    assert zstandard.get_frame_parameters(stored).has_checksum


def test_a_failed_write_is_raised():
    def full(_):
        raise OSError("no space")

    with pytest.raises(OSError, match="no space"), ShardWriter(full, ShardFormat()) as writer:
        writer.write([b"x" * 512])


def test_names_never_outgrow_their_digits():
    assert ShardFormat().name(9999) == "shard_9999.tar.zst"
    with pytest.raises(OutputError, match="--digits 5"):
        ShardFormat().name(10_000)


@pytest.mark.parametrize("bad", [{"samples_per_shard": 0}, {"max_size": 3}, {"compression": "gz"}, {"level": 23}])
def test_impossible_settings_are_refused(bad):
    with pytest.raises(UsageError):
        ShardFormat(**bad)
