import time
from email.utils import formatdate

import pytest

from etl.images.fetching.headers import opt_out, retry_after


@pytest.mark.parametrize(
    ("tags", "rule"),
    [
        (["noai"], "noai"),
        (["nofollow, NoImageAI"], "noimageai"),
        (["nofollow", "none"], "none"),
        (["pretrain-etl: nofollow, noindex"], "noindex"),
        (["googlebot: nofollow, noindex"], None),
        (["googlebot: noindex", "noimageindex"], "noimageindex"),
        (["max-image-preview: none"], None),
        (["max-image-preview:large, noai"], "noai"),
        (["unavailable_after: Friday, 25-Jun-10 15:00:00 PST, noai"], "noai"),
        (["all", ""], None),
    ],
)
def test_an_opt_out_counts_when_it_is_for_everyone_or_for_us(tags, rule):
    assert opt_out(tags) == rule


def test_retry_after_is_seconds_or_a_date():
    assert retry_after("7") == 7
    assert 60 < retry_after(formatdate(time.time() + 120, usegmt=True)) <= 120
    assert [retry_after(text) for text in ("", "soon", "-1", "nan", formatdate(0))] == [0] * 5
