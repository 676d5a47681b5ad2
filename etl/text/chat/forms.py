"""Running a template once for all conversations with the same roles, with blanks in place of what is said.

A blank lets a template copy it, and answers a few questions as ordinary content would. Ordinary content is not empty,
has no white space at either end, and holds none of the strings that the template looked for. Any other use of a blank
stops the run, and those conversations are rendered one by one. So a filled form is exactly the template's text.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, NoReturn

from jinja2.filters import do_trim

from etl.text.chat.template import Template
from etl.text.conversations import Conversation, RejectedError


class Form(NamedTuple):
    pieces: tuple[str | int, ...]
    """The template's own text, and the numbers of the messages whose content stands between."""
    sought: frozenset[str]
    """The form does not hold for content with one of these in it."""


class Forms:
    def __init__(self, source: str, special_tokens: Mapping[str, str], date: str) -> None:
        self._template = Template(source, special_tokens, date)
        # Jinja's compiled code makes its output with these. Where one is missed, `str` of a blank stops the run.
        compiled: Any = self._template.compiled
        compiled.root_render_func.__globals__.update(str=_as_text, str_join=_joined)
        compiled.environment.concat = _joined
        compiled.environment.filters.update(trim=_trimmed, string=_as_text)

    def of(self, roles: Sequence[str]) -> Form | None:
        """None if the text depends on more of the content than a blank can tell."""
        sought: set[str] = set()
        messages = [{"role": role, "content": _Blank((number,), sought)} for number, role in enumerate(roles)]
        reordered = [dict(reversed(message.items())) for message in messages]
        try:
            pieces, other = (_pieces_of(self._template.render(Conversation(each))) for each in (messages, reordered))
        except (_Inspected, RejectedError):
            return None
        return Form(pieces, frozenset(sought)) if pieces == other else None


class _Inspected(BaseException):
    """Not an `Exception`, since some of Jinja's tests take any of those for a no."""


def _refuse(*arguments: Any, **keywords: Any) -> NoReturn:
    raise _Inspected


class _Blank:
    """Text with unknown content in it. It is no subclass of `str`, whose characters C code could read unnoticed."""

    __slots__ = ("_pieces", "_sought")
    __str__ = __repr__ = __format__ = __hash__ = __len__ = __getitem__ = __reversed__ = __int__ = __float__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = __mod__ = _refuse

    def __init__(self, pieces: tuple[str | int, ...], sought: set[str]) -> None:
        self._pieces, self._sought = pieces, sought

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So `isinstance`, and with it each of Jinja's tests, takes it for a string."""
        return str

    def __getattr__(self, name: str) -> NoReturn:
        raise _Inspected if hasattr("", name) else AttributeError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_refuse, None)

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: Any) -> _Blank:
        return _Blank(_merged(self._pieces + _pieces_of(other)), self._sought)

    def __radd__(self, other: Any) -> _Blank:
        return _Blank(_merged(_pieces_of(other) + self._pieces), self._sought)

    def __eq__(self, other: object) -> bool:
        if type(other) is _Blank:
            raise _Inspected
        return isinstance(other, str) and other != "" and other in self

    def __contains__(self, part: Any) -> bool:
        if type(part) is not str or not part or len(self._pieces) > 1:
            raise _Inspected
        self._sought.add(part)
        return False

    def startswith(self, part: Any) -> bool:
        return part in self

    endswith = startswith

    def split(self, separator: Any = None, most: int = -1) -> list[_Blank]:
        self.__contains__(separator)
        return [self]

    def replace(self, old: Any, new: Any) -> _Blank:
        self.__contains__(old)
        return self if isinstance(new, str) else _refuse()

    def strip(self, characters: Any = None) -> _Blank:
        return self.lstrip(characters).rstrip(characters)

    def lstrip(self, characters: Any = None) -> _Blank:
        _require_white_space(characters)
        first, *others = self._pieces
        return _Blank(_merged([first.lstrip(characters) if isinstance(first, str) else first, *others]), self._sought)

    def rstrip(self, characters: Any = None) -> _Blank:
        _require_white_space(characters)
        *others, last = self._pieces
        return _Blank(_merged([*others, last.rstrip(characters) if isinstance(last, str) else last]), self._sought)


def _require_white_space(characters: Any) -> None:
    if characters is not None and not (type(characters) is str and characters.isspace()):
        raise _Inspected


def _pieces_of(text: Any) -> tuple[str | int, ...]:
    if type(text) is _Blank:
        return text._pieces
    return (text,) if type(text) is str else _refuse()


def _merged(pieces: Iterable[str | int]) -> tuple[str | int, ...]:
    """With no empty string, and no two strings in a row."""
    merged: list[str | int] = []
    for piece in pieces:
        if isinstance(piece, str) and merged and isinstance(merged[-1], str):
            merged[-1] += piece
        elif piece != "":
            merged.append(piece)
    return tuple(merged)


def _as_text(value: Any) -> Any:
    return value if type(value) is _Blank else str(value)


def _joined(values: Iterable[Any]) -> Any:
    return reduce(operator.add, map(_as_text, values), "")


def _trimmed(value: Any, chars: str | None = None) -> Any:
    return value.strip(chars) if type(value) is _Blank else do_trim(value, chars)
