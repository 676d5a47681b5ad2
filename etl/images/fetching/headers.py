"""What a server asks of a crawler in its response headers."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz

from etl.base.version import __version__

AGENT = "pretrain-etl"
USER_AGENT = f"{AGENT}/{__version__} (collects images for machine-learning data sets)"

_OPT_OUTS = frozenset({"noai", "noimageai", "noindex", "noimageindex", "none"})
_NAMED_AGENT = re.compile(r"(?!unavailable_after|max-)([a-z][\w.-]*)\s*:(.*)")


def opt_out(robots_tags: Iterable[str]) -> str | None:
    """The X-Robots-Tag rule that forbids keeping the image, if one is addressed to everyone or to us."""
    for header in robots_tags:
        agent = AGENT
        for rules in map(str.strip, header.lower().split(",")):
            if named := _NAMED_AGENT.fullmatch(rules):
                agent, rules = named.groups()
            if agent == AGENT and not rules.startswith("max-") and (found := _OPT_OUTS.intersection(rules.split())):
                return min(found)
    return None


def retry_after(header: str) -> float:
    """The seconds to wait, from a count or a date. Zero if the header is neither."""
    if re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?\s*", header):
        return float(header)
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0
    except (ValueError, OverflowError):
        return 0.0
