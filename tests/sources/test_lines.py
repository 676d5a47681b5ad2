import gzip

import pytest

import etl


@pytest.mark.parametrize("data", [bytes(10_000), bytes(4096) + gzip.compress(b"two\n")], ids=["all", "the start"])
def test_a_gzip_file_that_starts_with_zeros_is_damaged_rather_than_padded(tmp_path, data):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"one\n"))
    (tmp_path / "b.txt.gz").write_bytes(data)
    with pytest.raises(etl.InputError, match=r"b\.txt\.gz is damaged"):
        etl.read(tmp_path).compute(scheduler="sync")
