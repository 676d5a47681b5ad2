import pytest
from webdataset.shardlists import expand_urls

from etl.sinks.shards.file import ShardFormat
from etl.sinks.shards.folder import card, load_line


def urls(line):
    return expand_urls(eval(line.removeprefix("webdataset.WebDataset(").removesuffix(", shardshuffle=False)")))


@pytest.mark.parametrize("numbers", [[0], [0, 1, 2], [0, 2], [1, 2, 3, 7, 9, 10]])
def test_the_line_names_exactly_the_shards(numbers):
    line = load_line("/data/out", ShardFormat(compression="none"), numbers)
    assert urls(line) == [f"/data/out/shard_{number:04d}.tar" for number in numbers]


def test_the_line_for_s3_names_the_endpoint():
    assert urls(load_line("s3://b/my out", ShardFormat(), [0], "http://127.0.0.1:9000")) == [
        "pipe:aws s3 cp 's3://b/my out/shard_'0000.tar.zst - --endpoint-url http://127.0.0.1:9000 | zstd -dc"
    ]


@pytest.mark.parametrize("extensions", [["txt", "depth.npy"], [str(n) for n in range(65)]])
def test_the_card_leaves_types_open_where_they_cannot_be_known(extensions):
    text = card(ShardFormat(compression="none"), 1, extensions, {})
    assert "shard_*.tar" in text and "features" not in text
