import gzip
import random

import pytest

import etl
from tests.sources.support import partitions, saved


@pytest.mark.parametrize("data", [bytes(10_000), bytes(4096) + gzip.compress(b"two\n")], ids=["all", "the start"])
def test_a_gzip_file_that_starts_with_zeros_is_damaged_rather_than_padded(tmp_path, data):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"one\n"))
    (tmp_path / "b.txt.gz").write_bytes(data)
    with pytest.raises(etl.InputError, match=r"b\.txt\.gz is damaged"):
        etl.read(tmp_path).compute(scheduler="sync")


def test_a_stream_that_swells_after_its_start_is_cut_by_what_it_decodes_to(tmp_path):
    noise = random.Random(0).randbytes(150_000).hex()
    start = "".join(f"{noise[at : at + 1000]}\n" for at in range(0, len(noise), 1000))
    path = saved(tmp_path / "a.txt.gz", gzip.compress((start + ("word " * 400 + "\n") * 15_000).encode()))
    sizes = [(table.num_rows, table["text"].nbytes) for table in partitions(path, split_size="1MB")]
    assert sum(count for count, _ in sizes) == 15_300
    assert max(size for _, size in sizes) < 1_500_000
