"""What a page's author says about an element, in its tag, class, id and role."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.text.buffers import utf8_of
from etl.text.characters import Indices

#: Each hint, and the words that give it. The model learns what a hint is worth, so this order belongs to its weights.
_WORDS = {
    "main": "main maincontent primary",
    "article": "article post entry story blog hentry",
    "content": "content body text copy",
    "prose": "articlebody prose richtext rich rte wysiwyg markdown editor paragraph cooked bbwrapper postbody",
    "description": "description desc summary overview details detail specs specifications features intro",
    "question": "faq faqs accordion question answer tab tabs panel collapse",
    "message": "message thread topic forum discussion",
    "product": "product products price sku",
    "card": "card cards item tile teaser excerpt grid thumb thumbnail preview",
    "header": "header masthead topbar banner hero head",
    "footer": "footer foot copyright legal disclaimer disclosure colophon contentinfo bottom",
    "menu": "nav navbar navigation menu submenu megamenu dropdown breadcrumb breadcrumbs pagination pager toolbar skip",
    "contents": "toc index anchor jump",
    "sidebar": "aside sidebar side rail complementary secondary",
    "widget": "widget widgets module",
    "comments": "comment comments commentlist respond reply replies disqus",
    "reviews": "review reviews testimonial testimonials rating ratings",
    "related": "related recommended recommendations recent popular trending latest similar more next prev previous "
    "also outbrain taboola recirc upsell",
    "sharing": "share sharing social follow sharedaddy twitter facebook print like",
    "advert": "ad ads advert advertisement sponsor sponsored promo promotion cta affiliate donate",
    "signup": "newsletter subscribe subscription signup login signin register paywall optin contact",
    "popup": "modal popup dialog overlay drawer tooltip offcanvas alert notice cookie cookies consent gdpr",
    "byline": "author byline bio meta date time timestamp dateline published tags tag category categories",
    "member": "user profile signature avatar stats",
    "caption": "figure figcaption caption credit image photo gallery video media",
    "slider": "slider slide carousel swiper slick",
    "form": "form label fieldset search filter filters facet facets cart btn button",
    "notes": "references reference footnote footnotes sources citation bibliography",
    "hidden": "hidden hide invisible sr noscript nocontent",
    "quote": "blockquote quote",
    "title": "title headline heading subtitle",
}
HINTS = len(_WORDS)
_VOCABULARY = [word for words in _WORDS.values() for word in words.split()]
_BITS = np.array([*(1 << hint for hint, words in enumerate(_WORDS.values()) for _ in words.split()), 0])
# These tell what a post is about, what a page has somewhere else, or how to style a child or another size of screen.
_BESIDE_THE_POINT = r"^(category|tag|has|no|with|is|text|overflow|product_cat|product_tag)-|[:\[]"
_BODY = r"(article|post|entry|story|blog) *(body|content|text)$"
_LOWER, _UPPER = np.zeros((2, 256), bool)
_LOWER[ord("a") : ord("z") + 1] = _UPPER[ord("A") : ord("Z") + 1] = True


def hints_in(lists: pa.DictionaryArray) -> Indices:
    """The hints in each list of names, such as a class attribute, as bits."""
    split = pc.ascii_split_whitespace(lists.dictionary)
    names = split.flatten().dictionary_encode()
    bits = _hints_in_names(names.dictionary)[np.asarray(names.indices)]
    return np.asarray(_combined(bits, split)[np.asarray(lists.indices)])


def _hints_in_names(names: pa.Array) -> Indices:
    spaced = _as_words(names)
    words = pc.ascii_split_whitespace(spaced)
    bits = _BITS[np.asarray(pc.index_in(words.flatten(), pa.array(_VOCABULARY)).fill_null(-1))]
    is_body = np.asarray(pc.match_substring_regex(spaced, _BODY))
    hints = _combined(bits, words) | is_body * _BITS[_VOCABULARY.index("articlebody")]
    return np.where(np.asarray(pc.match_substring_regex(names, _BESIDE_THE_POINT)), 0, hints)


def _as_words(names: pa.Array) -> pa.Array:
    """`mainNav__item-2` as `main nav  item  `. A regular expression would take ten times as long."""
    data, offsets = utf8_of(names)
    data = data[: offsets[-1]]
    is_lower, is_upper = _LOWER[data], _UPPER[data]
    humps = np.setdiff1d(np.flatnonzero(is_lower[:-1] & is_upper[1:]) + 1, offsets)
    letters = np.insert(np.where(is_lower | is_upper, data | 0x20, ord(" ")).astype(np.uint8), humps, ord(" "))
    offsets = (offsets + np.searchsorted(humps, offsets, "right")).astype(np.int32)
    return pa.StringArray.from_buffers(len(names), pa.py_buffer(offsets), pa.py_buffer(letters))


def _combined(bits: Indices, lists: pa.ListArray) -> Indices:
    """The union of the `bits` of each list's items. Splitting gives no empty list."""
    return np.bitwise_or.reduceat(bits, np.asarray(lists.offsets)[:-1])
