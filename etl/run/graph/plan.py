"""Naming a job's partitions, and keeping those names when its inputs grow or change. Nothing here does I/O."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from etl.base.errors import OutputError, UsageError
from etl.base.inputs import InputFile, Split
from etl.run.graph.stage import Source, Splits

PART_DIGITS = 5
_ENDINGS = re.compile(r"(\.[^.]+?)?(\.(gz|zst|zstd))?$", re.IGNORECASE)


def digits_for(count: int, least: int) -> int:
    """Digits for `count` names, with room for as many again from inputs added later."""
    return max(least, len(str(2 * count)))


def numbered(prefix: str, number: int, digits: int) -> str:
    if number >= 10**digits:
        raise OutputError(
            f"The output needs more than {10**digits:,} files, and their names would no longer sort. "
            f"Start again with --digits {digits + 1}."
        )
    return f"{prefix}{number:0{digits}d}"


def stem_of(file: InputFile) -> str:
    return _ENDINGS.sub("", file.location.name, count=1)


def refuse_duplicate_stems(files: Iterable[InputFile]) -> None:
    seen: dict[str, InputFile] = {}
    for file in files:
        # Letter case does not tell names apart on macOS and Windows.
        other = seen.setdefault(stem_of(file).casefold(), file)
        if other is not file:
            raise UsageError(
                f"{other.name} and {file.name} would both be written as {stem_of(file)}-*. "
                "Rename one, or leave out --name-by-input."
            )


def describe(splits: Splits) -> str:
    return ", ".join(split.file.name for split in splits)


@dataclass
class Plan:
    """The partitions of a source, by the names of their units."""

    digits: int
    by_input: bool = False
    units: dict[str, Splits] = field(default_factory=dict)

    @classmethod
    def of(cls, partitions: Sequence[Splits], digits: int | None = None, by_input: bool = False) -> Plan:
        plan = cls(digits_for(len(partitions), digits or PART_DIGITS), by_input)
        plan.add(partitions)
        return plan

    @classmethod
    def restore(cls, stored: dict[str, Any], files: Sequence[InputFile]) -> Plan:
        by_name = {file.name: file for file in files}
        known = [by_name[name] for name in stored["files"]]
        units = {
            name: tuple(Split(known[index], *rest) for index, *rest in splits)
            for name, splits in stored["units"].items()
        }
        return cls(stored["digits"], stored["by_input"], units)

    def stored(self) -> dict[str, Any]:
        files: dict[str, int] = {}
        units = {
            name: [[files.setdefault(split.file.name, len(files)), *split[1:]] for split in splits]
            for name, splits in self.units.items()
        }
        return {"digits": self.digits, "by_input": self.by_input, "files": list(files), "units": units}

    def add(self, partitions: Iterable[Splits], free: Iterable[str] = ()) -> list[str]:
        """Name these partitions: with the `free` names first, and then after all others. Gives the names."""
        spare = [] if self.by_input else sorted(free, reverse=True)
        following: Counter[str] = Counter()
        for name in (*self.units, *spare):
            prefix = name[: -self.digits]
            following[prefix] = max(following[prefix], int(name[-self.digits :]) + 1)
        names = []
        for splits in partitions:
            prefix = f"{stem_of(splits[0].file)}-" if self.by_input else "part-"
            if spare:
                names.append(spare.pop())
            else:
                names.append(numbered(prefix, following[prefix], self.digits))
                following[prefix] += 1
            self.units[names[-1]] = splits
        self.units = dict(sorted(self.units.items()))
        return names

    def update(self, source: Source, new: Collection[str], changed: Collection[str]) -> list[str]:
        """Plan again what the `changed` files touch, and append the `new` ones. Gives the units to redo."""
        stale = [name for name, splits in self.units.items() if any(split.file.name in changed for split in splits)]
        # Only whole files share a unit, so none of these has a part in a unit that stays.
        again = {*changed, *(split.file.name for name in stale for split in self.units.pop(name))}
        added = self.add(source.plan(again), stale) if again else []
        added += self.add(source.plan(new)) if new else []
        return [*stale, *added]

    def set_apart(self, unit: str, file: str | None) -> bool:
        """Move `file` from `unit` to a unit of its own, so that its loss spares the rest. True if that was needed."""
        bad = tuple(split for split in self.units[unit] if split.file.name == file)
        if not bad or len(bad) == len(self.units[unit]):
            return False
        self.units[unit] = tuple(split for split in self.units[unit] if split not in bad)
        self.add([bad])
        return True
