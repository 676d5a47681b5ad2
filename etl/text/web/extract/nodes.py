"""Parsed pages as flat columns, so that NumPy can walk all of their trees at once."""

from __future__ import annotations

import re
from collections import defaultdict
from operator import attrgetter, methodcaller

import numpy as np
import turbohtml
from turbohtml import Element, Text

from etl.text.web.extract.code import write_code
from etl.text.web.extract.formulas import write_formulas
from etl.text.web.extract.spans import Spans
from etl.text.web.extract.superscripts import write_scripts
from etl.text.web.extract.tables import fill_spans

OTHER_NODE, ELEMENT, TEXT = range(3)
UNDECLARED, ARTICLE, DISCUSSION = range(3)
_TYPES: dict[type, int] = defaultdict(int, {Element: ELEMENT, Text: TEXT})
_NEVER_TEXT = (  # noqa: SIM905
    "script style template svg canvas iframe object video audio select textarea datalist noembed noframes title "
    "picture rt rp"
).split()
_FOR_MACHINES = ".sr-only,.screen-reader-text,.visually-hidden,.headerlink,.mw-editsection"
_INLINE = (
    "span,img,i,b,strong,em,input,link,meta,u,s,small,big,font,code,kbd,samp,var,tt,mark,abbr,acronym,cite,q,"
    "dfn,time,data,ins,del,strike,bdi,bdo,wbr,nobr,ruby,rb"
)
_HIDDEN = '[hidden],[aria-hidden=true],[style*="display:none"],[style*="display: none"]'
_RAISED = re.compile(r"vertical-align: ?(sup|sub)")
_DISCUSSIONS = ("DiscussionForumPosting", "QAPage")
_ARTICLES = ('Article"', 'BlogPosting"', 'Recipe"')
_FORUM_SOFTWARE = re.compile("(?i)forum|phpbb|viewtopic|bbpress|vanilla_discussion|comments-page")
_tag, _class = attrgetter("tag"), methodcaller("attr", "class", "")


def parse(html: str | bytes, encoding: str | None = None) -> turbohtml.Document:
    """Without an `encoding`, that of bytes is found as a browser finds it."""
    return turbohtml.parse(
        html.removeprefix("\ufeff") if isinstance(html, str) else html,
        encoding=encoding,
        detect_encoding=True,
        positions=False,
        allow_declarative_shadow_roots=False,
    )


class Nodes:
    """The nodes of several pages in document order, without those that never hold main text or that only style it."""

    def __init__(self) -> None:
        self.titles: list[str] = []
        self.genres: list[int] = []
        """What each page says that it is."""
        self.types = bytearray()
        self.texts: list[str] = []
        # One of each for every element:
        self.tags: list[str] = []
        self.names: list[str] = []
        """Its class, id, role and itemprop."""
        self._children: list[int] = []
        self.bodies: list[int] = []
        """Which element each page begins with."""

    def add(self, document: turbohtml.Document) -> None:
        title = document.select_one("title")
        self.titles.append(" ".join(title.text.split()) if title else "")
        body = document.select_one("body") or Element("body")
        self.genres.append(_genre(document, body))
        _prune(body)
        elements = list(body.iter_elements(include_self=True))
        names = list(map(_class, elements))
        places = dict(zip(elements, range(len(elements)), strict=True))
        for element in body.select("[id],[role],[itemprop]"):
            attribute = element.attr
            names[places[element]] += f" {attribute('id', '')} {attribute('role', '')} {attribute('itemprop', '')}"
        for element in body.select(_HIDDEN):
            names[places[element]] += " hidden"
        names[0] = ""  # a body's classes describe the page, and say nothing of any one line
        self.bodies.append(len(self.tags))
        self.types.append(ELEMENT)
        self.types.extend(map(_TYPES.__getitem__, map(type, body.descendants)))
        self.texts += body.strings
        self.tags += map(_tag, elements)
        self.names += names
        self._children += map(len, elements)

    def elements(self) -> Spans:
        """The nodes that each element holds, with itself as the first."""
        size = len(self.types)
        starts = np.flatnonzero(np.frombuffer(self.types, np.uint8) == ELEMENT)
        children = np.zeros(size, np.int64)
        children[starts] = self._children
        # Count the nodes that are still to come: an element ends where that first falls below what it was before it.
        awaited = np.cumsum(children - 1)
        keys = np.sort(awaited * size + np.arange(size))
        lasts = keys[np.searchsorted(keys, (awaited - children)[starts] * size + starts)] % size
        return Spans(starts, lasts + 1)


def _genre(document: turbohtml.Document, body: Element) -> int:
    """By the page's schema.org types, or by the names that forum software gives the body."""
    scripts = (script for script in document.iter_elements("script") if script.attr("type") == "application/ld+json")
    item_types = (f'{element.attr("itemtype")}"' for element in document.select("[itemtype]"))
    types = "".join((*(script.text for script in scripts), *item_types))
    if any(name in types for name in _DISCUSSIONS) or _FORUM_SOFTWARE.search(f"{body.attr('id')} {body.attr('class')}"):
        return DISCUSSION
    return ARTICLE if any(name in types for name in _ARTICLES) else UNDECLARED


def _prune(body: Element) -> None:
    for element in body.select("nav,footer,[role=navigation]"):
        # A tag that was left open holds the rest of the page.
        if element.select_one("h1,main,article") is None:
            element.extract()
    write_formulas(body)
    for element in list(body.iter_elements(_NEVER_TEXT)):
        element.extract()
    body.remove(_FOR_MACHINES)
    write_code(body)
    fill_spans(body)
    for element in body.select("span[style*=vertical-align]"):
        if raised := _RAISED.search(element.attr("style") or ""):
            element.tag = raised[1]
    body.strip_tags(_INLINE)
    write_scripts(body)
