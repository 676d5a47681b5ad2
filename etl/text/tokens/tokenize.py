"""The stages that run a tokenizer: `tokenize` and `count_tokens`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.arrays import Mask
from etl.base.errors import StaleError, UsageError
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.base.token_columns import IDS, MASK, ORIGINS
from etl.run.graph import Pipeline, Result, Shorten, Stage
from etl.text import columns
from etl.text.stage import TextStage
from etl.text.tokens.encoder import LONGEST_EXCERPT, Definition, Encoder, encoder_for
from etl.text.tokens.engines import Fastokens, Ragged
from etl.text.tokens.layout import lay_out
from etl.text.tokens.pack import LAYOUTS as PACKED_LAYOUTS
from etl.text.tokens.pack import end_documents, pack
from etl.text.tokens.provenance import record_sources
from etl.text.tokens.tokenizer import Framing, Tokenizer, load_tokenizer

LAYOUTS = ("padded", "ragged", *PACKED_LAYOUTS)
DTYPES = ("int32", "int64")
PADDED_LENGTH = 1024
LONGEST_ROW = 2**24
TOO_LONG = "too_long_to_tokenize"
_LARGE_LOSS = 0.05


def tokenize(
    frame: dd.DataFrame,
    tokenizer: Any,
    *,
    max_length: int | None = None,
    layout: str | None = None,
    dtype: str = "int32",
    keep: Sequence[str] = (),
    add_end_token: bool = False,
    provenance: bool = False,
    text_column: str | None = None,
    engine: str = "auto",
    trust_remote_code: bool = False,
) -> dd.DataFrame:
    """Replace the text with `input_ids`, the same that transformers gives.

    `tokenizer` is a Hub name, a folder or a transformers tokenizer. The default layout is `ragged`, which pads nothing
    and keeps each text whole. With `add_end_token`, each of its rows ends with one end token. Of the other columns,
    those in `keep` stay.

    With a `max_length`, the default is `padded`, which cuts and pads each row to that length (or to 1024) and adds
    `attention_mask`. To cut without padding, pass both `max_length` and `layout="ragged"`.

    `packed` and `best-fit` end each document with that token, cut none short, and fill rows of `max_length` with
    them. `packed` splits a document wherever a row ends, and `best-fit` only one that is longer than a row.
    With `provenance`, a row records the input and the position of each of its documents.

    >>> tokens = etl.read("corpus/").pipe(etl.tokenize, "openai-community/gpt2", max_length=512, keep=["url"])
    """
    has_default_layout = layout is None and max_length is None
    layout, max_length = layout_and_length(layout, max_length)
    for option, value, choices in (("layout", layout, LAYOUTS), ("dtype", dtype, DTYPES)):
        if value not in choices:
            raise UsageError(f"There is no {option} {value!r}. Choose from {', '.join(choices)}.")
    keep = tuple(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    if taken := {"input_ids", "attention_mask", *rows.BOOKKEEPING}.intersection(keep):
        raise UsageError(f"Cannot keep a column named {min(taken)}, since tokenizing writes one. Rename it first.")
    if keep and layout in PACKED_LAYOUTS:
        raise UsageError(
            f"A {layout} row holds several documents, so it has no place for their columns. Drop {spell('keep')}."
        )
    if add_end_token and layout == "padded":
        raise UsageError(f"add_end_token goes with the ragged layout. Pass {spell('layout', 'ragged')}.")
    text_column = columns.text_column_of(frame, text_column)
    columns.require(frame, keep, "keep")
    loaded = load_tokenizer(tokenizer, engine, trust_remote_code)
    framing = loaded.framing
    if layout == "padded" and framing.pad is None:
        raise UsageError(
            f"{loaded.name} has no pad token and no end token to pad with. Use {spell('layout', 'ragged')}."
        )
    if add_end_token or layout in PACKED_LAYOUTS:
        require_end_token(loaded)
    cut_at = _cut_at(loaded, layout, max_length, add_end_token)
    stage = Tokenize(
        text_column, loaded, loaded.engine, framing, max_length, cut_at, layout, has_default_layout, dtype, keep
    )
    frame = Pipeline.of(frame).with_row_bytes(stage.row_bytes()).frame
    tokens = stage.lift(columns.only(frame, [text_column, *keep, rows.SPLIT]), loaded.definition)
    if provenance:
        tokens = record_sources(tokens)
    if layout in PACKED_LAYOUTS:
        assert max_length and framing.end is not None
        return pack(tokens, max_length, end_token_id=framing.end, pad_token_id=framing.pad, layout=layout)
    return end_documents(tokens, framing.end) if add_end_token and framing.end is not None else tokens


def require_end_token(tokenizer: Tokenizer) -> None:
    if tokenizer.framing.end is None:
        raise UsageError(f"{tokenizer.name} has no end token to part documents with. Save it with an eos_token.")


def room_in_a_row(tokenizer: Tokenizer, layout: str | None, max_length: int | None, add_end_token: bool) -> int | None:
    """How many of a text's own tokens `tokenize` keeps with these options, or None if it cuts nothing."""
    cut_at = _cut_at(tokenizer, *layout_and_length(layout, max_length), add_end_token)
    return None if cut_at is None else cut_at - len(tokenizer.framing.prefix) - len(tokenizer.framing.suffix)


def special_tokens_of_a_text(tokenizer: Tokenizer, layout: str | None, add_end_token: bool) -> int:
    """How many tokens `tokenize` adds to each text with these options."""
    framing = tokenizer.framing
    is_ended = (add_end_token or layout in PACKED_LAYOUTS) and framing.suffix[-1:] != (framing.end,)
    return len(framing.prefix) + len(framing.suffix) + is_ended


def _cut_at(tokenizer: Tokenizer, layout: str, max_length: int | None, add_end_token: bool) -> int | None:
    framing = tokenizer.framing
    room_for_end = add_end_token and framing.suffix[-1:] != (framing.end,)
    specials = len(framing.prefix) + len(framing.suffix) + room_for_end
    if max_length is not None and not specials < max_length <= LONGEST_ROW:
        raise UsageError(f"{spell('max_length')} must be from {specials + 1} to {LONGEST_ROW:,} with {tokenizer.name}.")
    return None if max_length is None or layout in PACKED_LAYOUTS else max_length - room_for_end


def layout_and_length(layout: str | None, max_length: int | None) -> tuple[str, int | None]:
    """Fill in the defaults. Only a ragged row can do without a length."""
    if layout is None:
        layout = "ragged" if max_length is None else "padded"
    if layout != "ragged" and max_length is None:
        max_length = PADDED_LENGTH
    return layout, max_length


def padded_output_error() -> StaleError:
    """For a job with neither a layout nor a length, whose output was begun with `--layout padded` alone."""
    return StaleError(
        f"The output was written for padded rows of {PADDED_LENGTH:,} tokens, and this run keeps every row whole. "
        f"To keep that output or resume it, pass {spell('layout', 'padded')}"
    )


def count_tokens(
    frame: dd.DataFrame,
    tokenizer: Any = None,
    *,
    text_column: str | None = None,
    engine: str = "auto",
    trust_remote_code: bool = False,
) -> dd.DataFrame:
    """Add `_tokens`, each text's number of tokens without special ones, which a sink's budget then counts.

    Without a `tokenizer` the number is an estimate. Count after the last stage that changes the text.

    >>> etl.read("corpus/").pipe(etl.count_tokens, "openai-community/gpt2")["_tokens"].sum().compute() > 0
    np.True_
    """
    text_column = columns.text_column_of(frame, text_column)
    if tokenizer is None:
        return EstimateTokens(text_column=text_column).lift(frame)
    loaded = load_tokenizer(tokenizer, engine, trust_remote_code)
    return CountTokens(text_column, loaded, loaded.engine).lift(frame, loaded.definition)


@dataclass(frozen=True)
class _WithTokenizer(Stage):
    text_column: str
    tokenizer: Tokenizer = field(repr=False)
    """On the driver only. A worker gets its definition once, not with every task."""
    engine: str

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "tokenizer": None}

    @property
    def reads(self) -> Sequence[str]:
        return (self.text_column,)

    def screen(self, table: pa.Table) -> pa.Table:
        return rows.reject_without_text(table, self.text_column)

    def options(self) -> dict[str, Any]:
        return {"text_column": self.text_column, "tokenizer": self.tokenizer.identity}

    def avoiding(self, engines: Collection[str]) -> Stage:
        if self.engine not in engines:
            return self
        tokenizer = self.tokenizer.with_engine(avoiding=engines)
        return replace(self, tokenizer=tokenizer, engine=tokenizer.engine)

    def notes(self) -> list[str]:
        return [self.tokenizer.describe_engine()]

    def about(self) -> dict[str, Any]:
        return {"engine": self.engine, "vocabulary_size": self.tokenizer.size}

    def admitted(self, kept: pa.Table, encoder: Encoder) -> tuple[pa.ChunkedArray, Mask, Result]:
        """The texts that can be tokenized, which rows those are, and the result that rejects the others."""
        texts = kept[self.text_column]
        fits = ~encoder.too_long(texts)
        detail = f"it needs the slow engine, and has over {LONGEST_EXCERPT // MIB} MiB with no place for an exact cut"
        return texts if fits.all() else texts.filter(fits), fits, Result().reject(~fits, TOO_LONG, detail)


@dataclass(frozen=True)
class Tokenize(_WithTokenizer):
    name = "tokenize"
    ignores_order = True
    framing: Framing
    max_length: int | None
    cut_at: int | None
    layout: str
    has_default_layout: bool
    """True if neither a layout nor a length was given."""
    dtype: str
    keep: tuple[str, ...]

    def options(self) -> dict[str, Any]:
        own = {"layout": self.layout, "max_length": self.max_length, "dtype": self.dtype, "keep": list(self.keep)}
        return {**super().options(), **own}

    def as_planned(self, options: Mapping[str, Any]) -> Stage:
        if self.has_default_layout and (options.get("layout"), options.get("max_length")) == ("padded", PADDED_LENGTH):
            raise padded_output_error()
        return self

    @property
    def is_quick(self) -> bool:
        return self.engine == Fastokens.package

    def row_bytes(self) -> int:
        return (self.max_length or 0) * (np.dtype(self.dtype).itemsize + 1) if self.layout == "padded" else 0

    def token_columns(self) -> pa.Schema:
        """The columns that it makes, in their order."""
        masks = [(MASK, pa.list_(pa.int8()))] if self.layout == "padded" else []
        return pa.schema([(IDS, pa.list_(pa.type_for_alias(self.dtype))), *masks, (rows.CUT, pa.bool_())])

    def output_columns(self) -> list[str]:
        *lists, cut = self.token_columns().names
        return [*lists, *self.keep, *rows.STATUS.names, rows.SPLIT, ORIGINS, cut]

    def result_schema(self, table: pa.Table) -> pa.Schema:
        """So that the driver need not build an engine."""
        fields = {field.name: field for field in (*table.schema, *self.token_columns())}
        return pa.schema(fields[name] for name in self.output_columns() if name in fields)

    def apply(self, kept: pa.Table, definition: Definition) -> Result:
        encoder = encoder_for(definition, self.engine)
        texts, fits, result = self.admitted(kept, encoder)
        if self.cut_at is None or self.framing.cuts_left:
            batches: Iterable[Any] = ((ids, ids.lengths) for ids in encoder.batches(texts))
        else:
            # One id past the cut tells that the row was cut.
            batches = encoder.starts(texts, self.cut_at + 1)
        made, counts = [], Counter[str]()
        for ids, whole_lengths in batches:
            laid_out = lay_out(ids, self.framing, self.cut_at, self.layout == "padded", self.dtype)
            made.append(dict(zip((IDS, MASK, rows.CUT), laid_out, strict=True)))
            counts.update(self._losses(whole_lengths))
        tokens = {name: rows.spread(values, fits) for name, values in self.joined(made).items()}
        return replace(result, columns=tokens, counts=counts, select=self.output_columns())

    def joined(self, batches: Sequence[Mapping[str, Any]]) -> dict[str, pa.ChunkedArray]:
        fields = self.token_columns()
        return {field.name: pa.chunked_array([batch[field.name] for batch in batches], field.type) for field in fields}

    def _losses(self, lengths: npt.NDArray[np.int64]) -> dict[str, int]:
        if self.cut_at is None:
            return {}
        room = self.cut_at - len(self.framing.prefix) - len(self.framing.suffix)
        return {"_offered": int(lengths.sum()), "_lost": int(np.maximum(0, lengths - room).sum())}

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        if self.cut_at is None or not (lost := counts.get(f"{self.name}._lost")):
            return []
        share = lost / counts[f"{self.name}._offered"]
        amount = f"about {share:.1%}" if share >= 0.001 else "under 0.1%"
        advice = (
            f"; a packed layout such as {spell('layout', 'best-fit')} keeps them all" if share >= _LARGE_LOSS else ""
        )
        return [f"the cut at {self.max_length:,} lost {amount} of the tokens{advice}"]

    def shortener(self, columns: Collection[str]) -> Shorten | None:
        # Where rows have `_tokens`, a budget counts that and not their ids.
        return None if rows.TOKENS in columns else self._shorten

    def _shorten(self, row: pa.Table, tokens: int) -> pa.Table:
        ids = np.asarray(row["input_ids"][0].values)
        padded = "attention_mask" in row.column_names
        if padded:
            ids = ids[np.asarray(row["attention_mask"][0].values, bool)]
        framing = replace(self.framing, prefix=(), suffix=(), cuts_left=False)
        width = len(row["input_ids"][0]) if padded else None
        made = lay_out(Ragged.of([ids[:tokens].tolist()]), framing, width, padded, self.dtype)
        for name, values in (
            ("input_ids", made.input_ids),
            ("attention_mask", made.attention_mask),
            (rows.CUT, [True]),
        ):
            if name in row.column_names:
                row = rows.with_column(row, name, pa.array(values).cast(row[name].type))
        return row


class CountTokens(_WithTokenizer):
    name = "count"

    @property
    def counted_column(self) -> str:
        return self.text_column

    def apply(self, kept: pa.Table, definition: Definition) -> Result:
        encoder = encoder_for(definition, self.engine)
        texts, fits, result = self.admitted(kept, encoder)
        counts = pa.chunked_array([ids.lengths for ids in encoder.batches(texts)], pa.int64())
        return replace(result, columns={rows.TOKENS: rows.spread(counts, fits)})


class EstimateTokens(TextStage):
    name = "count"

    @property
    def counted_column(self) -> str:
        return self.text_column

    def options(self) -> dict[str, Any]:
        return {"text_column": self.text_column, "tokenizer": None}

    def notes(self) -> list[str]:
        return [f"tokens are estimated from the text's length; pass {spell('tokenizer')} for an exact count"]

    def about(self) -> dict[str, Any]:
        return {"tokens_estimated": True}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        text = kept[self.text_column]
        size, characters = (np.asarray(measure(text), np.int64) for measure in (pc.binary_length, pc.utf8_length))
        # A quarter of a token for an ASCII character, and two thirds for a Chinese one, which has two more bytes.
        return Result({rows.TOKENS: (6 * characters + 5 * (size - characters) + 23) // 24})
