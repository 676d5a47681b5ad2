"""Finding the rows that copy an earlier one, whatever they hold.

Subclass `Matcher`, or `SameHash` for exact copies, and apply `KeepEarliest(matcher).lift(frame)`.
"""

from etl.matching.links import follow, match_rows
from etl.matching.matcher import Matcher, SameHash, Signatures
from etl.matching.stage import KeepEarliest

__all__ = ["KeepEarliest", "Matcher", "SameHash", "Signatures", "follow", "match_rows"]
