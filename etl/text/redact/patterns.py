"""What e-mail addresses, IP addresses, secrets and phone numbers look like.

Every repetition has a limit or a fixed start, so the time is linear in the text. Word boundaries are those of ASCII,
since Chinese puts no space before a number.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from etl.text.redact.numbers import CONTEXT, is_count, is_named_as_numbering, is_numbering

Confirm = Callable[[re.Match[str]], bool]


@dataclass(frozen=True)
class Pattern:
    hint: str
    """For RE2, which is fast but cannot look around. It matches in every text where `regex` does."""
    regex: str
    """For Python. What is replaced is its group `value`, or without one the whole match."""
    confirm: Confirm | None = None


Patterns = Mapping[str, Sequence[Pattern]]
"""By the kind of data that they find."""


def _before(match: re.Match[str], count: int) -> str:
    return match.string[max(0, match.start() - count) : match.start()]


def _after(match: re.Match[str], count: int) -> str:
    return match.string[match.end() : match.end() + count]


_LETTERS = "A-Za-z0-9À-ÖØ-öø-ɏЀ-ӿ"
_FILE_ENDINGS = ("png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "js", "css", "service")


def _is_email(match: re.Match[str]) -> bool:
    """Not `logo@2x.png`, and not the user of `git@github.com:owner/name`."""
    return match["ending"].lower() not in _FILE_ENDINGS and not match[0].startswith("git@")


_EMAIL = (
    Pattern(
        rf"@[{_LETTERS}][{_LETTERS}.-]*\.[A-Za-z]{{2}}",
        rf"(?<![{_LETTERS}])[{_LETTERS}](?:[{_LETTERS}._%+-]|'(?=[A-Za-z])){{0,63}}+"
        rf"@(?:[{_LETTERS}][{_LETTERS}-]{{0,62}}+\.){{1,8}}(?P<ending>[A-Za-z]{{2,24}})(?![A-Za-z])",
        _is_email,
    ),
)


def _is_ip(match: re.Match[str]) -> bool:
    """Loopback, masks and multicast groups are nobody's address."""
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        # `dead::beef` and the slice `2000::2` are more often code.
        return 0x2000 <= int(address) >> 112 < 0xFF00 and match[0].count(":") > 2
    if not 0 < address.packed[0] < 224 or address.is_loopback:
        return False
    return not is_numbering(match[0], _before(match, CONTEXT), _after(match, CONTEXT))


_IP = (
    Pattern(
        r"[0-9a-fA-F]{4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:]",
        r"(?<![0-9A-Za-z_])(?<!::)(?<!\b[0-9a-fA-F]{4}:)[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){1,6}"
        r"(?::[0-9a-fA-F]{1,4}|(?<=:):)(?!\w|:\w|\.\d)",
        _is_ip,
    ),
    Pattern(r"\d\.\d{1,3}\.\d{1,3}\.\d", r"\d(?<!\w\d)(?<!\d\.\d)\d{0,2}(?:\.\d{1,3}){3}(?!\w|\.\d)", _is_ip),
)

# How each token starts, and the rest of it.
_TOKEN_SHAPES = {
    "(?:AKIA|ASIA)": r"[A-Z0-9]{16}\b",  # AWS
    "AIza": r"[\w-]{35}",  # Google
    r"(?:ya29\.|GOCSPX-)": r"[\w-]{28,}",
    "gh[pousr]_": "[A-Za-z0-9]{36,}",  # GitHub
    "github_pat_": r"\w{60,}",
    "glpat-": r"[\w-]{20,}",  # GitLab
    "hf_": "[A-Za-z0-9]{34,}",  # Hugging Face
    "npm_": "[A-Za-z0-9]{36,}",
    "pypi-AgE": r"[\w-]{50,}",
    "sk-(?:proj|svcacct|admin|ant)-": r"[\w-]{32,}",  # OpenAI, Anthropic
    "sk-": "[A-Za-z0-9]{32,}",
    "[sr]k_(?:live|test)_": "[A-Za-z0-9]{20,}",  # Stripe
    r"SG\.": r"[\w-]{22}\.[\w-]{43}",  # SendGrid
    "xox[abeprs]-": r"\d[A-Za-z0-9-]{10,}",  # Slack
    r"hooks\.slack\.com/services/T": r"\w+/B\w+/\w{20,}",
    "eyJ": r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",  # JSON Web Tokens
}
_TOKENS = "|".join(start + rest for start, rest in _TOKEN_SHAPES.items())
_KEY_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
NAMES_A_SECRET = r"(?i:password|passwd|secret|token|(?:api|access|secret|private|account|auth)[_ -]?key)"
_ASSIGNED = rf"""{NAMES_A_SECRET}["']? {{0,8}}(?:=>|:=|[=:：]) {{0,8}}["']?"""
_VALUE = r"[\w+/~!@#$%^*.-]"
_PLACEHOLDER = re.compile(r"(?i)\A[$%]|your|example|xxx|\*\*\*|\.\.\.|\A(pass(word|wd)?|pwd?|secret)\Z")


def _is_filled_in(match: re.Match[str]) -> bool:
    return not _PLACEHOLDER.search(match["value"])


def _looks_random(match: re.Match[str]) -> bool:
    """A name in code, such as `self.token2` or `read_sha256`, is made of words."""
    value = match["value"]
    is_name = re.fullmatch(r"(?:[A-Za-z]+\d{0,3}[._/-])+[A-Za-z]+\d{0,3}", value)
    return bool(re.search(r"\d", value) and re.search("[A-Za-z]", value)) and not is_name and _is_filled_in(match)


_SECRET = (
    Pattern(
        f"-----BEGIN {_KEY_LABEL}",
        # To its end line, or, where that was cut off, through its lines of base 64.
        rf"-----BEGIN {_KEY_LABEL}(?:(?:[^-]|-(?!----)){{40,20000}}+-----END {_KEY_LABEL}"
        r"|(?:(?:\s|\\[rn]){1,40}+[A-Za-z0-9+/=]{40,}+)+)",
    ),
    Pattern(_TOKENS, rf"(?<![\w-])(?:{_TOKENS})"),
    Pattern(r"://[^\s:/@]*:[^\s/@]+@", r"://[^\s:/@]{0,64}+:(?P<value>[^\s/@<{\[]{1,128}+)@(?=\w)", _is_filled_in),
    Pattern(
        r"(?:Bearer|Basic) [\w+/~.-]{16}",
        r"(?:Bearer|Authorization: Basic) (?P<value>[\w+/~.-]{15,}[\w+/~-]=*)",
        _looks_random,
    ),
    Pattern(
        f"{_ASSIGNED}{_VALUE}{{8}}",
        rf"{_ASSIGNED}(?P<value>{_VALUE}{{8,256}}(?<!\.)={{0,2}})(?!\.?[\w(\[])",
        _looks_random,
    ),
)

_CALLING = (
    r"(?<![a-z])(?:(?:tele|cell)?phones?|tel|mobile|mob|cell|fax|call(?:ed|ing)?|dial|hotline|whatsapp|sms"
    r"|telefon[eo]?|teléfono|téléphone|tél|тел(?:ефон)?)(?![a-z])|电话|電話|手机|手機|传真|傳真|热线|致电"
)
_SAYS_PHONE_BEFORE = re.compile(rf"(?i)(?:{_CALLING})[^\d.!?。]{{0,20}}\Z|(?:{_CALLING})\.[ :]*\Z|(?:desk|office): ?\Z")
_SAYS_PHONE_AFTER = re.compile(r"(?i)[ -]?\(?(?:office|fax|mobile|cell|phone|tel)(?![a-z]| [a-z])")
# Shapes that are seldom anything else: with a country code; North American; with an area code or trunk prefix.
_PLAIN_PHONE = re.compile(
    r"\+[1-9](?!\d*\.\d+\Z)(?:\D*\d){8,}"
    r"|(?:(?:00)?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]|\d{3}-\d{3}-|\d{3}\.\d{3}\.)\d{4}"
    r"|\(\d{2,4}\) ?\d{3,5}[ -]\d{3,4}(?<!\([12]\d{3}\) \d{3}-\d{3})(?<!\([12]\d{3}\) \d{4}-\d{4})"
    r"|0[1-9](?=(?:\D?\d){8,9}\Z)\d{0,3}(?P<gap>[ .-])\d{2,8}(?:(?P=gap)\d{2,4}){0,3}"
    r"|1[3-9]\d(?P<cut>[ -])\d{4}(?P=cut)\d{4}"
)
_CHINESE_MOBILE = re.compile(r"1[3-9]\d{9}")
_HAN = re.compile("[\u4e00-\u9fff]")
_NO_PHONE = re.compile(
    r"(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?: .*)?|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?: .*)?"  # dates
    r"|(?:19|20)\d\d[ -](?:19|20)\d\d|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|[1-9]\d{0,2}(?:[ .]\d{3})*[ .]000"
)
_NUMBERED_THING = re.compile(r"(?i)(?:isbn|issn|doi|sku|order|invoice|patent|[$€£¥])[\s:#.-]{0,3}(?:1[03]:? ?)?\Z")


def _is_phone(match: re.Match[str]) -> bool:
    """By its shape, or by a word such as "phone" beside it."""
    number, before = match["number"], _before(match, 32)
    if not 7 <= sum(map(str.isdigit, number)) <= 15 or _NO_PHONE.fullmatch(number) or _NUMBERED_THING.search(before):
        return False
    if _CHINESE_MOBILE.fullmatch(number) and _HAN.search(before[-3:] + _after(match, 3)):
        return True
    after = _after(match, 16)
    if is_count(number, before, after):
        return False
    return bool(_PLAIN_PHONE.fullmatch(number) or _SAYS_PHONE_BEFORE.search(before) or _SAYS_PHONE_AFTER.match(after))


_PHONE = (
    Pattern(
        r"\d(?:[ .()-]{0,3}\d){6}",
        r"(?P<number>[+(\d](?<![\w+/=#].)(?<!\d[.,-].)(?<![A-Z]-.)(?:(?<=\()\+?\d{1,5}\) ?|(?<=\+)\d|(?<=\d))"
        r"(?:[ .-]?(?:\(\d{1,5}\)[ .-]?)?\d){5,18}+)(?: ?(?:x|ext\.? ?)\d{1,6})?(?![\w%]|[.,:-]\d{1,2}\b)",
        _is_phone,
    ),
)

# In the order in which they are applied: a URL's password would pass for an e-mail address, and that for a number.
KINDS: Patterns = {"secret": _SECRET, "email": _EMAIL, "ip": _IP, "phone": _PHONE}

_IN_AUTHORITY = re.compile(r"//[^/?#]*\Z")


def _is_email_beside_host(match: re.Match[str]) -> bool:
    """In `https://user@example.com/`, the host must stay."""
    return _is_email(match) and not _IN_AUTHORITY.search(_before(match, 256))


def _is_ip_in_query(match: re.Match[str]) -> bool:
    return _is_ip(match) and "?" in _before(match, 256)


_ENCODED_EMAIL = Pattern(
    "%40",
    r"(?<![\w.+-])[\w.+-]{1,64}+%40(?:[A-Za-z0-9-]{1,63}+\.){1,8}(?P<ending>[A-Za-z]{2,24})(?![A-Za-z])",
    _is_email_beside_host,
)
IN_IDENTIFIERS: Patterns = {
    "secret": _SECRET,
    "email": (Pattern(_EMAIL[0].hint, _EMAIL[0].regex, _is_email_beside_host), _ENCODED_EMAIL),
    "ip": [Pattern(rf"\?.*{pattern.hint}", pattern.regex, _is_ip_in_query) for pattern in _IP],
}
"""For ids and URLs. Their digits are seldom a phone number or an address, and block lists need a URL's host."""


# A shorter text, such as the version 2.3.1, was not cut.
_SHORTEST_CUT = 24


def _at_the_end(regex: str, confirm: Confirm | None = None) -> Pattern:
    """A cut through a character leaves U+FFFD, and a cut through an escape leaves its start."""
    ending = regex + r"(?:\\u?[0-9a-fA-F]{0,3})?" + "\ufffd?$"
    return Pattern(ending, ending, lambda match: len(match.string) >= _SHORTEST_CUT and (not confirm or confirm(match)))


def _is_not_a_version(match: re.Match[str]) -> bool:
    return not is_named_as_numbering(_before(match, CONTEXT))


IN_EXCERPTS: Patterns = {
    "secret": (
        *_SECRET,
        _at_the_end(rf"-----BEGIN {_KEY_LABEL}[^-]{{1,200}}"),
        _at_the_end(rf"\b(?:{'|'.join(_TOKEN_SHAPES)})[\w./-]{{4,256}}"),
        _at_the_end(r"://[^\s:/@]{0,64}:(?P<value>\d{0,64}[A-Za-z][^\s/@]{0,128})"),
        _at_the_end(rf"(?:{_ASSIGNED}|Bearer )(?P<value>{_VALUE}{{1,256}})"),
    ),
    "email": (
        *_EMAIL,
        _ENCODED_EMAIL,
        _at_the_end(rf"[{_LETTERS}][{_LETTERS}._%+'-]{{0,63}}(?:@|%40)[{_LETTERS}.-]{{0,128}}"),
    ),
    "ip": (
        *_IP,
        _at_the_end(r"\b\d{1,3}\.\d{1,3}\.(?:\d{1,3}\.?)?", _is_not_a_version),
        _at_the_end(r"\b[23f][0-9a-f]{3}(?::[0-9a-f]{0,4}){2,7}"),
    ),
    "phone": (
        *_PHONE,
        _at_the_end(r"(?:\+\d\d?[ .-]?\d|\(\d{2,4}\) ?\d|\b\d{3}-\d{3}|\b0[1-9]\d{0,3} \d)[\d ().-]{0,16}"),
    ),
}
"""For text that may have been cut short. They also find the start of a value that the cut has made unrecognizable."""
