"""The conditions of `--where`. sqlglot parses them, and Arrow's kernels work them out on whole columns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from etl.base import rows
from etl.base.errors import UsageError

# In Spark's SQL, as in pandas' `query`, either quote makes a text and backquotes make a column's name.
_DIALECT = "spark"
_LONGEST = 100_000
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_EXAMPLE = "score >= 0.5 and language in ('en', 'de')"

_COMPARISONS: dict[type, Callable[..., Any]] = {
    exp.EQ: pc.equal,
    exp.NEQ: pc.not_equal,
    exp.GT: pc.greater,
    exp.GTE: pc.greater_equal,
    exp.LT: pc.less,
    exp.LTE: pc.less_equal,
}
_LOGIC: dict[type, Callable[..., Any]] = {exp.And: pc.and_kleene, exp.Or: pc.or_kleene}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    exp.Add: pc.add,
    exp.Sub: pc.subtract,
    exp.Mul: pc.multiply,
    exp.Div: pc.divide,
    exp.Least: pc.min_element_wise,
    exp.Greatest: pc.max_element_wise,
}
_FUNCTIONS: dict[type, Callable[..., Any]] = {exp.Lower: pc.utf8_lower, exp.Upper: pc.utf8_upper}
_MATCHES: dict[type, Callable[..., Any]] = {
    exp.Like: pc.match_like,
    exp.ILike: functools.partial(pc.match_like, ignore_case=True),
    exp.RegexpLike: pc.match_substring_regex,
}


@functools.lru_cache(maxsize=32)
def terms_of(condition: str) -> list[tuple[str, Any]]:
    """The parts of a condition that `and` joins, each as text and as a tree."""
    if len(condition) > _LONGEST:
        raise UsageError(f"--where takes at most {_LONGEST:,} characters.")
    try:
        tree = sqlglot.condition(condition, dialect=_DIALECT).unnest()
        terms = tree.flatten() if isinstance(tree, exp.And) else [tree]
        return [(term.sql(_DIALECT), term) for term in terms]
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise UsageError(f'--where cannot read {condition[:200]!r}. Write a condition such as "{_EXAMPLE}".') from None


def columns_in(condition: str) -> list[str]:
    """The columns that a condition reads. `meta.year` reads `meta`."""
    columns = (column for _, term in terms_of(condition) for column in term.find_all(exp.Column))
    return list(dict.fromkeys(column.parts[0].name for column in columns if not _is_null(column)))


def holds(term: Any, table: pa.Table) -> pa.Array | pa.ChunkedArray:
    """Whether the term is true of each row. Null where a value that it needs is missing."""
    try:
        verdicts = _value(term, table)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError, OverflowError, RecursionError) as error:
        if table.num_rows:
            raise
        raise UsageError(f"--where cannot work out {term.sql(_DIALECT)[:200]}: {error}.") from None
    if not pa.types.is_boolean(verdicts.type):
        raise UsageError(f'--where needs a condition such as "{_EXAMPLE}", and {term.sql(_DIALECT)} is none.')
    return pa.repeat(verdicts, table.num_rows) if isinstance(verdicts, pa.Scalar) else verdicts


def _value(node: Any, table: pa.Table) -> Any:
    def of(child: Any) -> Any:
        return _value(child, table)

    kind = type(node)
    if node.args.get("negate"):
        positive = node.copy()
        positive.set("negate", None)
        return pc.invert(of(positive))
    if kind is exp.Paren:
        return of(node.this)
    if _is_null(node):
        raise UsageError("In --where, test for a missing value with `is null` or `is not null`.")
    if kind is exp.Column:
        return _column(table, [part.name for part in node.parts])
    if kind in (exp.Literal, exp.Boolean) or (kind is exp.Neg and node.is_number):
        value = node.to_py()
        return pa.scalar(value if isinstance(value, str | int) else float(value))
    if kind in _LOGIC:
        return functools.reduce(_LOGIC[kind], map(of, node.flatten()))
    if kind is exp.Not:
        return pc.invert(of(node.this))
    if kind in _COMPARISONS:
        if type(node.this.unnest()) in _COMPARISONS:
            raise UsageError("--where takes one comparison at a time. Join them with `and`, or write `between`.")
        return _COMPARISONS[kind](*_alike(of(node.this), of(node.expression)))
    if kind is exp.Between:
        values = of(node.this)
        above = pc.greater_equal(*_alike(values, of(node.args["low"])))
        return pc.and_kleene(above, pc.less_equal(*_alike(values, of(node.args["high"]))))
    if kind is exp.In and node.expressions:
        values = of(node.this)
        return functools.reduce(pc.or_kleene, (pc.equal(*_alike(values, of(item))) for item in node.expressions))
    if kind is exp.Is and _is_null(node.expression):
        return pc.is_null(of(node.this))
    if kind in _MATCHES and node.expression.is_string:
        pattern = node.expression.name
        _MATCHES[kind](pa.array([""]), pattern)  # Arrow does not compile a pattern for a column with no rows
        return _MATCHES[kind](of(node.this), pattern)
    if kind in _ARITHMETIC:
        operands = [_as_number(of(operand)).cast(pa.float64(), safe=False) for operand in node.iter_expressions()]
        return _nan_as_null(_ARITHMETIC[kind](*operands))
    if kind in (exp.Neg, exp.Abs):
        numbers = _as_number(of(node.this)).cast(pa.float64(), safe=False)
        return pc.negate(numbers) if kind is exp.Neg else pc.abs(numbers)
    if kind in _FUNCTIONS:
        return _FUNCTIONS[kind](of(node.this))
    if kind is exp.Length:
        values = of(node.this)
        return pc.list_value_length(values) if pa.types.is_nested(values.type) else pc.utf8_length(values)
    raise UsageError(
        f"--where cannot work out {node.sql(_DIALECT)[:200]}. It knows and, or, not, comparisons, in, between, "
        "is null, like, ilike, rlike, + - * /, length, lower, upper, abs, least and greatest."
    )


def _is_null(node: Any) -> bool:
    return isinstance(node, exp.Null) or (isinstance(node, exp.Column) and node.sql() == "None")


def _column(table: pa.Table, path: list[str]) -> Any:
    values = table[path[0]]
    for name in path[1:]:
        values = pc.struct_field(values, [name])
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_null(values.type):
        values = values.cast(pa.string())
    return _nan_as_null(values) if pa.types.is_floating(values.type) else values


def _nan_as_null(values: Any) -> Any:
    return pc.if_else(pc.is_nan(values), pa.scalar(None, values.type), values)


def _as_number(values: Any) -> Any:
    """CSV gives numbers as text. Text that is no number counts as missing."""
    if not rows.is_text(values.type):
        return values
    values = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.match_substring_regex(values, _NUMBER), values, pa.scalar(None, values.type)).cast("float64")


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    return _as_kind_of(left, right), _as_kind_of(right, left)


def _as_kind_of(values: Any, other: Any) -> Any:
    """`values`, made fit to compare with `other`."""
    is_constant = isinstance(values, pa.Scalar)
    if is_constant and (pa.types.is_temporal(other.type) or pa.types.is_floating(other.type)):
        # As a float32, 0.7 is less than the float64 0.7. A time without a zone is in the column's zone.
        zone = getattr(other.type, "tz", None)
        return pc.assume_timezone(values.cast(pa.timestamp(other.type.unit)), zone) if zone else values.cast(other.type)
    if is_constant and pa.types.is_integer(other.type) and rows.is_text(values.type):
        return values.cast(pa.int64())
    if pa.types.is_integer(values.type) and not is_constant and pa.types.is_floating(other.type):
        return values.cast(pa.float64(), safe=False)
    if is_constant and pa.types.is_uint64(other.type) and pa.types.is_integer(values.type):
        return values.cast(pa.uint64())
    if pa.types.is_boolean(other.type) and rows.is_text(values.type):
        return pc.index_in(pc.utf8_lower(values), pa.array(["false", "true"])).cast(pa.bool_())
    is_number = pa.types.is_integer(other.type) or pa.types.is_floating(other.type)
    return _as_number(values) if is_number and not is_constant else values
