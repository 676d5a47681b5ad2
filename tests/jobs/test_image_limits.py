"""`--max-bytes` and `--max-pixels` where images are fetched, and a retry may raise them."""

import json
import re

import pytest

import etl
from etl.base.storage import Location
from etl.images.convert import convert
from etl.images.options import Conversion
from tests.images import commands
from tests.images.commands import SMALL, samples
from tests.images.site import encoded, picture_bytes, scene
from tests.support import digests, write_jsonl

run = commands.run
LIMITS = [("--max-bytes", "too_large"), ("--max-pixels", "too_many_pixels")]


@pytest.fixture
def job(tmp_path):
    """A limit of 2,000 rejects picture 1, and one of 50,000 does not."""
    for number in range(3):
        size = (100, 100) if number == 1 else (10, 10)
        Location.of(tmp_path / f"raw/{number}.bmp").write(picture_bytes(number, "BMP", size))
    meta = write_jsonl(tmp_path / "m.jsonl", [{"sample_id": number} for number in range(3)])
    return ("images", meta, "--images", tmp_path / "raw", "-o", tmp_path / "out", *SMALL)


def ids(out):
    return [json.loads(sample["json"])["sample_id"] for sample in samples(out)]


@pytest.mark.parametrize(("flag", "reason"), LIMITS)
def test_a_limit_may_rise_only_with_a_retry_of_what_it_rejected(run, job, tmp_path, flag, reason):
    run(*job, flag, 2000)
    before = digests(tmp_path / "out")
    assert f"--retry-failed {reason}" in run(*job, flag, 50_000, status=1)
    assert f"--retry-failed {reason}" in run(*job, flag, 50_000, "--retry-failed", status=1)
    for other in ([flag, 1000], [flag, 1000, "--retry-failed", reason], [flag, 50_000, "--resize", 5]):
        refusal = run(*job, *other, status=1)
        assert "was written with" in refusal and "--retry-failed" not in refusal
    assert (digests(tmp_path / "out"), ids(tmp_path / "out")) == (before, [0, 2])
    run(*job, flag, 50_000, "--retry-failed", reason)
    assert ids(tmp_path / "out") == [0, 2, 1]
    assert "already complete" in run(*job, flag, 50_000)
    assert "was written with" in run(*job, flag, 2000, status=1)
    run(*job, flag, 60_000, "--retry-failed", reason)  # with no reject left
    assert "already complete" in run(*job, flag, 60_000)


def test_no_retry_is_named_where_none_can_run(run, job):
    run(*job, "--shuffle", "--max-bytes", 2000)
    refusal = run(*job, "--shuffle", "--max-bytes", 50_000, status=1)
    assert "--overwrite" in refusal and "--retry-failed" not in refusal


def test_an_output_that_records_no_limits_opens_and_says_so(run, job, tmp_path):
    run(*job, "--max-bytes", 2000)
    record = tmp_path / "out/.etl/job.json"
    record.write_text(re.sub(r'"max_(pixels|bytes)":\d+,', "", record.read_text()))
    said = run(*job, "--max-bytes", 2000)
    assert "already complete" in said and "did not record --max-bytes" in said
    run(*job, "--retry-failed", "too_large")
    assert ids(tmp_path / "out") == [0, 2, 1]


def test_python_refuses_another_limit_on_bytes(client, job, tmp_path):
    def write(max_bytes):
        fetched = etl.fetch_images(etl.read(tmp_path / "m.jsonl"), tmp_path / "raw", max_bytes=max_bytes)
        return etl.write_shards(etl.convert_images(fetched), tmp_path / "out")

    assert write(2000).rows.rejected == {"too_large": 1}
    with pytest.raises(etl.OutputError, match=r"max.bytes"):
        write(50_000)


@pytest.mark.parametrize("rules", [1, 2])
def test_a_job_goes_on_resizing_by_the_rules_with_which_it_began(run, job, tmp_path, rules):
    """The first rules are not recorded. One picture comes with a new input, and another with a retry."""
    added, retried = (encoded(scene(number), "BMP") for number in range(2))
    Location.of(tmp_path / "raw/1.bmp").delete()
    Location.of(tmp_path / "raw/3.bmp").write(added)
    run(*job, "--resize", 50)
    if rules == 1:
        record = tmp_path / "out/.etl/job.json"
        record.write_text(re.sub(r',"resize_rules":2|"resize_rules":2,', "", record.read_text()))
    job = (*job[:2], write_jsonl(tmp_path / "n.jsonl", [{"sample_id": 3}]), *job[2:], "--resize", 50)
    run(*job)
    Location.of(tmp_path / "raw/1.bmp").write(retried)
    run(*job, "--retry-failed", "not_found")
    made = {n: [convert(data, Conversion(resize=50), rules=n).data for data in (added, retried)] for n in (1, 2)}
    assert [sample["jpg"] for sample in samples(tmp_path / "out")[2:]] == made[rules] != made[3 - rules]
