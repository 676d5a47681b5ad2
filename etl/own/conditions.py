"""The conditions of `--where`. sqlglot parses them, and Arrow's kernels work them out on whole columns."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from etl.base import rows
from etl.base.errors import UsageError
from etl.base.spelling import spell
from etl.own import operands
from etl.own.operands import Kernel

# In Spark's SQL, as in pandas' `query`, either quote makes a text and backquotes make a column's name.
_DIALECT = "spark"
_LONGEST = 100_000
_EXAMPLE = "score >= 0.5 and language in ('en', 'de')"

_COMPARISONS: dict[type, Kernel] = {
    exp.EQ: pc.equal,
    exp.NEQ: pc.not_equal,
    exp.GT: pc.greater,
    exp.GTE: pc.greater_equal,
    exp.LT: pc.less,
    exp.LTE: pc.less_equal,
}
_LOGIC: dict[type, Kernel] = {exp.And: pc.and_kleene, exp.Or: pc.or_kleene}
_ARITHMETIC: dict[type, Kernel] = {
    exp.Add: operands.add,
    exp.Sub: operands.subtract,
    exp.Mul: operands.multiply,
    exp.Div: operands.divide,
    exp.Mod: operands.remainder,
    exp.Neg: operands.negate,
    exp.Abs: operands.absolute,
    exp.Least: operands.least,
    exp.Greatest: operands.greatest,
}
_FUNCTIONS: dict[type, Kernel] = {exp.Lower: pc.utf8_lower, exp.Upper: pc.utf8_upper}
_MATCHES: dict[type, Kernel] = {
    exp.Like: pc.match_like,
    exp.ILike: functools.partial(pc.match_like, ignore_case=True),
    exp.RegexpLike: pc.match_substring_regex,
}
_TESTS = (*_COMPARISONS, *_MATCHES, exp.Between, exp.In, exp.Is)
# The parts of a node that are worked out below, or that only restate how Spark behaves.
_KNOWN_PARTS = frozenset(
    ("this", "expression", "expressions", "low", "high", "table", "db", "catalog", "is_string", "safe", "ignore_nulls")
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_LIKE_PART = re.compile(r"\\[\\%_]|.", re.DOTALL)
_WILDCARDS = {"%": ".*", "_": "."}
_ESCAPED = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "r": "\r", "t": "\t"}


@functools.lru_cache(maxsize=32)
def terms_of(condition: str) -> list[tuple[str, Any]]:
    """The parts of a condition that `and` joins, each as text and as a tree."""
    if len(condition) > _LONGEST:
        raise UsageError(f"{spell('where')} takes at most {_LONGEST:,} characters.")
    try:
        tree = sqlglot.condition(condition, dialect=_DIALECT).transform(_as_typed, condition).unnest()
        terms = tree.flatten() if isinstance(tree, exp.And) else [tree]
        return [(term.sql(_DIALECT), term) for term in terms]
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise UsageError(
            f'{spell("where")} cannot read {condition[:200]!r}. Write a condition such as "{_EXAMPLE}".'
        ) from None


def columns_in(condition: str) -> list[str]:
    """The columns that a condition reads. `meta.year` reads `meta`."""
    columns = (column for _, term in terms_of(condition) for column in term.find_all(exp.Column))
    return list(dict.fromkeys(column.parts[0].name for column in columns if not _is_null(column)))


def never_holds_without(condition: str, missing: Collection[str]) -> str | None:
    """One of the `missing` columns, if the condition is true of no row in which all of those are null."""

    def nulled(node: Any) -> str | None:
        """A missing column that makes this node null."""
        if isinstance(node, exp.Column):
            return node.parts[0].name if node.parts[0].name in missing else None
        if isinstance(node, exp.And | exp.Or):
            return nulled(node.this) and nulled(node.expression)
        if isinstance(node, exp.In | exp.Between):
            return nulled(node.this)
        if isinstance(node, exp.Is | exp.Coalesce | exp.Least | exp.Greatest):
            return None
        return next(filter(None, map(nulled, node.iter_expressions())), None)

    def fails(node: Any) -> str | None:
        node = node.unnest()
        if isinstance(node, exp.And):
            return fails(node.this) or fails(node.expression)
        if isinstance(node, exp.Or):
            return fails(node.this) and fails(node.expression)
        return nulled(node)

    return next(filter(None, (fails(term) for _, term in terms_of(condition))), None)


def has_second_meaning(condition: str, schema: pa.Schema) -> bool:
    """Whether the first rules for conditions may have kept other rows, so that a job begun under them is another."""
    if any(len(escape) == 1 and escape not in _ESCAPED for escape in _ESCAPE.findall(condition)):
        return True
    for node in (node for _, term in terms_of(condition) for node in term.find_all(*_ARITHMETIC, *_TESTS)):
        if isinstance(node, exp.Div) and not node.expression.is_number:
            return True
        names = [column.parts[0].name for column in node.find_all(exp.Column)]
        kinds = [schema.field(name).type for name in names if name in schema.names]
        # By its name, so that the fields of a struct count too.
        has_float32 = any(re.search(r"float\b", str(kind)) for kind in kinds)
        if has_float32 and (type(node) in _ARITHMETIC or len(names) > 1):
            return True
        has_number = type(node) in _ARITHMETIC or any(child.is_number for child in node.iter_expressions())
        if has_number and any(map(rows.is_text, kinds)) and not node.find(exp.Length):
            return True
    return False


def holds(term: Any, table: pa.Table) -> pa.Array | pa.ChunkedArray:
    """Whether the term is true of each row. Null where a value that it needs is missing."""
    try:
        verdicts = operands.as_truth(_value(term, table))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError, OverflowError, RecursionError) as error:
        if table.num_rows:
            raise
        raise UsageError(f"{spell('where')} cannot work out {term.sql(_DIALECT)[:200]}: {error}.") from None
    if not pa.types.is_boolean(verdicts.type):
        raise UsageError(f'{spell("where")} needs a condition such as "{_EXAMPLE}", and {term.sql(_DIALECT)} is none.')
    return pa.repeat(verdicts, table.num_rows) if isinstance(verdicts, pa.Scalar) else verdicts


def value_of(expression: str, table: pa.Table) -> pa.Array | pa.ChunkedArray:
    """What an expression that names a column, such as `least(copies, 5)`, gives for each row.

    `least` and `greatest` skip nulls. A row that leaves them only constants gets null here, and not the limit.
    """
    terms = [term for _, term in terms_of(expression)]
    values = [_value(term, table) for term in terms]
    result = values[0] if len(values) == 1 else functools.reduce(pc.and_kleene, map(operands.as_truth, values))
    for node in (node for term in terms for node in term.find_all(exp.Least, exp.Greatest)):
        if own := [_value(child, table) for child in node.iter_expressions() if child.find(exp.Column)]:
            lacks = (pc.is_null(operands.as_double(each), nan_is_null=True) for each in own)
            result = pc.if_else(functools.reduce(pc.and_, lacks), None, result)
    return result


def _as_typed(node: Any, condition: str) -> Any:
    """A text, read again from the condition. Versions of sqlglot differ in which backslashes they drop."""
    if not (node.is_string or isinstance(node, exp.RawString)):
        return node
    typed = condition[node.meta["start"] : node.meta["end"] + 1].lstrip("rR")[1:-1]

    def unescaped(found: re.Match[str]) -> str:
        return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPED.get(found[1], found[0])

    return exp.Literal.string(typed if isinstance(node, exp.RawString) else _ESCAPE.sub(unescaped, typed))


def _value(node: Any, table: pa.Table) -> Any:
    def of(child: Any) -> Any:
        return _value(child, table)

    def compare(kernel: Kernel, values: Any, other: Any) -> Any:
        return operands.compare(kernel, values, of(other))

    kind = type(node)
    if node.args.get("negate"):
        positive = node.copy()
        positive.set("negate", None)
        return pc.invert(of(positive))
    if any(part and name not in _KNOWN_PARTS for name, part in node.args.items()):
        raise _unknown(node)
    if kind in _TESTS:
        _refuse_quoted_column(node, table)
    if kind is exp.Paren:
        return of(node.this)
    if _is_null(node):
        raise UsageError(f"In {spell('where')}, test for a missing value with `is null` or `is not null`.")
    if kind is exp.Column:
        return operands.column(table, [part.name for part in node.parts])
    if kind in (exp.Literal, exp.Boolean) or (kind is exp.Neg and node.is_number):
        return operands.constant(node.to_py())
    if kind in _LOGIC:
        return functools.reduce(_LOGIC[kind], map(operands.as_truth, map(of, node.flatten())))
    if kind is exp.Not:
        return pc.invert(operands.as_truth(of(node.this)))
    if kind in _COMPARISONS:
        if type(node.this.unnest()) in _COMPARISONS:
            raise UsageError(
                f"{spell('where')} takes one comparison at a time. Join them with `and`, or write `between`."
            )
        return compare(_COMPARISONS[kind], of(node.this), node.expression)
    if kind is exp.Between:
        values = of(node.this)
        above = compare(pc.greater_equal, values, node.args["low"])
        return pc.and_kleene(above, compare(pc.less_equal, values, node.args["high"]))
    if kind is exp.In and node.expressions:
        values = of(node.this)
        return functools.reduce(pc.or_kleene, (compare(pc.equal, values, item) for item in node.expressions))
    if kind is exp.Is and _is_null(node.expression):
        return pc.is_null(of(node.this))
    if kind in _MATCHES and node.expression.is_string:
        return _matches(kind, operands.as_text(of(node.this)), node.expression.name)
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind](*map(of, node.iter_expressions()))
    if kind in _FUNCTIONS:
        return _FUNCTIONS[kind](operands.as_text(of(node.this)))
    if kind is exp.Anonymous and node.name.lower() == "domain" and len(node.expressions) == 1:
        return operands.domain(of(node.expressions[0]))
    if kind is exp.Length:
        return operands.length(of(node.this))
    raise _unknown(node)


def _matches(kind: type, texts: Any, pattern: str) -> Any:
    if kind is not exp.RegexpLike and "\\" in pattern:
        # What Arrow makes of a backslash in `like` depends on the rest of the pattern.
        parts = (_WILDCARDS.get(part) or f"\\x{{{ord(part[-1]):x}}}" for part in _LIKE_PART.findall(pattern))
        return pc.match_substring_regex(texts, f"(?s)^{''.join(parts)}$", ignore_case=kind is exp.ILike)
    _MATCHES[kind](pa.array([""]), pattern)  # Arrow does not compile a pattern for a column with no rows
    return _MATCHES[kind](texts, pattern)


def _refuse_quoted_column(test: Any, table: pa.Table) -> None:
    """In other dialects, `"language" != 'en'` tests a column. Here it would be true of every row."""
    names = [text.name for text in test.find_all(exp.Literal) if text.is_string and text.name in table.column_names]
    if names and not test.find(exp.Column):
        raise UsageError(f"In {spell('where')}, quotes make a text. For the column, write {names[0]} or `{names[0]}`.")


def _unknown(node: Any) -> UsageError:
    return UsageError(
        f"{spell('where')} cannot work out {node.sql(_DIALECT)[:200]}. "
        "It knows and, or, not, comparisons, in, between, "
        "is null, like, ilike, rlike, + - * / %, length, lower, upper, domain, abs, least and greatest."
    )


def _is_null(node: Any) -> bool:
    return isinstance(node, exp.Null) or (isinstance(node, exp.Column) and node.sql() == "None")
