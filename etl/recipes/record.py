"""The record that a recipe stores beside its steps, with each source's row counts. It does not import Dask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from etl.base.errors import OutputError
from etl.base.results import (
    CLEAN,
    HASHES,
    JOB,
    MIX,
    MIX_RESULT,
    RECIPE,
    SHARDS,
    SOURCES,
    Steps,
    in_mix,
    steps_of_mix,
    text_steps,
    token_steps,
)
from etl.base.storage import Location
from etl.run.output import Folder, Rows, Summary, audit

SOURCE = "source"
"""The column with the name of a row's source."""
KEPT, SELECTED, TRAINING = "kept", "selected", "training"
"""The prefixes of the counters of each source's rows: in a cleaning step, in a mix, and in a tokenizing step."""
ALL_ROWS = "_all"
"""Stands for a source in the counter of all sources' rows, with those for validation."""
REPEATS = "_repeats"
"""Stands before a source in the counter of its selected rows that repeat another."""
UNREAD = "unread"
"""The prefix of the counters of a source's rows that could not be read in place, by their reasons."""
ENDED_TOKENS = "tokens with end tokens"
"""What a draw into Parquet counts where the result is the same tokens in Megatron's format."""
MADE_FROM = "made_from"
"""In the manifest of a step that writes tokens again in another format: the step that has tokenized them."""
FORMAT = 2
"""The first had no named mixes and no images, and stored the text in every step."""


class DamagedRecordError(OutputError):
    """The record cannot be read. The steps have their own, so nothing is lost."""


class Funnel(Struct, frozen=True, kw_only=True):
    """One source's counts at each step. A figure is None if its step is not complete, or not in the recipe."""

    source: str
    weight: float | None = None
    """The share of the budget that was asked for."""
    read: int | None = None
    cleaned: int | None = None
    kept: int | None = None
    """After the cleaning across sources."""
    selected: int | None = None
    """What the mix could draw from, with the repeats that its selection makes."""
    drawn: int | None = None
    trained: int | None = None
    """Training rows in the first result. None if tokenizing rejected any, since it does not count those by source."""
    tokens: int | None = None
    share: float | None = None
    readings: int | None = None
    ran_dry: bool = False


class Record(Struct, frozen=True, kw_only=True):
    format: int = 1
    paths: list[str]
    """The recipe file's path relative to the output, if that is local, and its absolute path."""
    text: str
    steps: list[str]
    sources: list[Funnel]
    mixes: dict[str, list[Funnel]] = {}
    """The sources of each named mix."""
    carries: list[str] = []
    """The columns that are kept from each source by default. An output keeps the list that it was begun with."""
    mixes_documents: bool = False
    """False if there is no mix, or if an earlier release began it."""
    copies_text: bool = True
    """True for an output that an earlier release began. Every step up to the tokens holds the text."""
    text_steps: list[str] | None = None
    """The last steps that hold the result as text, if it is stored as such."""
    draws: dict[str, str] = {}
    """The step that draws each mix, where that writes tokens."""
    has_images: bool = False
    redacts: list[str] = []
    """What is redacted, each as SOURCE:KIND."""
    versions: dict[str, str] = {}
    """The library versions. They are recorded when all steps are complete."""

    @classmethod
    def at(cls, out: Location) -> Record | None:
        if not (out / RECIPE).stat():
            return None
        try:
            record = msgspec.json.decode((out / RECIPE).read(), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{out / RECIPE} is damaged: {error}. Run the recipe again to write it anew."
            raise DamagedRecordError(message) from None
        if record.format > FORMAT:
            raise OutputError(f"{out} was made by a newer etl. Upgrade pretrain-etl.")
        return record

    def save(self, out: Location) -> None:
        """The record of a finished recipe goes last, so that whatever a kill leaves is written again."""
        for mix in self.mixes:
            steps = [step.removeprefix(f"{mix}/") for step in steps_of_mix(self.steps, mix)]
            steps = [step for step in steps if step != HASHES]
            result = Steps(steps, self.versions, [MIX] if MIX in steps else [])
            save_if_changed(out / mix / MIX_RESULT, msgspec.json.encode(result), out)
        save_if_changed(out / RECIPE, msgspec.json.format(msgspec.json.encode(self)) + b"\n", out)

    @property
    def results(self) -> list[str]:
        """The steps that no other reads."""
        return token_steps(self.steps) or self.texts

    @property
    def texts(self) -> list[str]:
        """The last steps that hold text."""
        return text_steps(self.steps) if self.text_steps is None else self.text_steps

    @property
    def funnels_by_mix(self) -> dict[str, list[Funnel]]:
        return self.mixes or {"": self.sources}

    def results_of(self, mix: str) -> list[str]:
        """The steps that together hold each document of this mix's result once."""
        own = steps_of_mix(self.steps, mix)
        return token_steps(own)[:1] or ([in_mix(mix, MIX)] if mix else self.texts)

    def documents(self, summaries: Mapping[str, Summary]) -> dict[str, int]:
        """How many are in the result of each mix that is complete, with their repeats."""
        done, counts = {name: step for name, step in summaries.items() if step.complete}, {}
        for mix in self.funnels_by_mix:
            # The rows that a conversion has read may be packed ones.
            names = [done[name].about.get(MADE_FROM, name) if name in done else name for name in self.results_of(mix)]
            if done.keys() >= set(names):
                counts[mix] = sum(done[name].rows.kept for name in names)
        return counts

    def has_repeats(self, summaries: Mapping[str, Summary], mix: str) -> bool:
        """Whether a selection or a further epoch has repeated documents in this mix."""
        drawn = summaries.get(self.draw_step(mix) or "")
        epochs = [part["readings"] for part in drawn.about.get("mix", ())] if drawn else []
        return bool(drawn and drawn.counts.get("select.repeats")) or max(epochs, default=1) > 1

    def draws_splits(self, out: Location) -> bool:
        return self.format == 1 and not self.mixes_documents and MIX in self.steps and has_begun(out / MIX)

    def folders(self, out: Location) -> dict[str, Folder]:
        """The outputs of the steps that have begun."""
        return {step: Folder.at(out / step) for step in self.steps if has_begun(out / step)}

    def draw_step(self, mix: str = "") -> str | None:
        """The step that draws this mix. The shards of images are drawn directly, unless they are shuffled."""
        names = (in_mix(mix, MIX), *([in_mix(mix, SHARDS)] if self.has_images else []))
        return self.draws.get(mix) or next((name for name in names if name in self.steps), None)

    def redraws(self, step: str) -> bool:
        """Whether this step only finds the documents of a tokenized mix again, and so repeats its rejects."""
        mix, _, name = step.rpartition("/")
        return name in (MIX, HASHES) and mix in self.draws

    def in_place(self, summaries: Mapping[str, Summary], source: str) -> tuple[str, Rows] | None:
        """For a source without a step: the first complete step that has read all of it, and its rows."""
        for mix, funnels in self.funnels_by_mix.items():
            step = self.draw_step(mix) or ""
            has_it = SOURCES + source not in self.steps and any(funnel.source == source for funnel in funnels)
            if has_it and step in summaries and summaries[step].complete:
                counts, prefix = summaries[step].counts, f"{UNREAD}._{source}."
                unread = {name.removeprefix(prefix): n for name, n in counts.items() if name.startswith(prefix)}
                if (read := unread.pop(ALL_ROWS, None)) is not None:
                    return step, Rows.of(read - sum(unread.values()), unread)
        return None

    def cleaned(self, summaries: Mapping[str, Summary], source: str) -> Rows | None:
        """The rows of a source after its own cleaning."""
        if own := summaries.get(SOURCES + source):
            return own.rows
        found = self.in_place(summaries, source)
        return found[1] if found else None

    def counted(self, summaries: Mapping[str, Summary]) -> Record:
        """With each source's counts, taken from the `summaries` of the steps."""
        done = {step: summary for step, summary in summaries.items() if summary.complete}
        mixes = {name: self._funnels(planned, done, name) for name, planned in self.mixes.items()}
        return msgspec.structs.replace(self, sources=self._funnels(self.sources, done, ""), mixes=mixes)

    def _funnels(self, sources: Sequence[Funnel], done: Mapping[str, Summary], mix: str) -> list[Funnel]:
        drawn = done.get(self.draw_step(mix) or "")
        parts = {part["input"]: part for part in drawn.about.get("mix", ())} if drawn else {}
        is_tokenized = bool(drawn) and mix in self.draws
        unit = "rows" if self.has_images else ENDED_TOKENS if drawn and ENDED_TOKENS in drawn.counts else "tokens"
        total = sum(part[unit] for part in parts.values())
        tokenized = [] if self.has_images else token_steps(steps_of_mix(self.steps, mix))
        result = drawn if is_tokenized else done.get(tokenized[0]) if tokenized else None
        training = {} if result is None else _training_rows(result, parts if is_tokenized else {})
        has_selected = drawn and any(name.startswith(f"{SELECTED}.") for name in drawn.counts)
        funnels = []
        for planned in sources:
            name = planned.source
            own, part = self.cleaned(done, name), parts.get(name, {})
            funnel = Funnel(
                source=name,
                weight=planned.weight,
                read=own.read if own else None,
                cleaned=own.kept if own else None,
                kept=done[CLEAN].counts.get(f"{KEPT}.{name}", 0) if CLEAN in done else None,
                selected=drawn.counts.get(f"{SELECTED}.{name}", 0) if drawn and has_selected else None,
                drawn=part.get("rows"),
                trained=training.get(name, 0) if training else None,
                tokens=None if self.has_images else part.get(unit),
                share=part[unit] / max(1, total) if part else None,
                readings=part.get("readings"),
                ran_dry=part.get("ran_dry", False),
            )
            funnels.append(funnel)
        return funnels


def _training_rows(tokens: Summary, drawn: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    """Each source's documents for training. It is empty where the step's counts do not tell."""
    if drawn:
        return {name: part["rows"] - part.get("validation_rows", 0) for name, part in drawn.items()}
    counts = {name.partition(".")[2]: n for name, n in tokens.counts.items() if name.startswith(f"{TRAINING}.")}
    offered = counts.pop(ALL_ROWS, None)
    return counts if offered == tokens.rows.kept or not (tokens.rows.rejected or tokens.about.get("budget")) else {}


def outputs_at(place: Location) -> list[Folder]:
    """The output at `place`, or those below it. A recipe's come in the order of its steps."""
    record = Record.at(place)
    return list(record.folders(place).values()) if record else audit.outputs_at(place)


def outputs_with_rejects_at(place: Location) -> list[Folder]:
    """The same without the steps that only repeat the rejects of another."""
    if not (record := Record.at(place)):
        return audit.outputs_at(place)
    return [folder for step, folder in record.folders(place).items() if not record.redraws(step)]


def has_begun(step: Location) -> bool:
    return (step / JOB).stat() is not None


def save_if_changed(file: Location, data: bytes, out: Location) -> None:
    """Write `file` only if it differs, so that a finished recipe on a read-only disk can be run again."""
    if not file.stat() or file.read() != data:
        file.write(data, out / ".etl/tmp")
