"""What e-mail addresses, IP addresses, secrets and phone numbers look like.

Every repetition has a limit or a fixed start, so the time is linear in the text. Word boundaries are those of ASCII,
since Chinese puts no space before a number.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Confirm = Callable[[re.Match[str]], bool]


@dataclass(frozen=True)
class Pattern:
    hint: str
    """For RE2, which is fast but cannot look around. It matches in every text where `regex` does."""
    regex: str
    """For Python. What is replaced is its group `value`, or without one the whole match."""
    confirm: Confirm | None = None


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

_NUMBERING = re.compile(r"(?i)(\b(version|ver|v|release|build|section|chapter|firmware)\.?:?|§|==|版本号?[:：]?)\s?\Z")


def _is_ip(match: re.Match[str]) -> bool:
    """Loopback, masks and multicast groups are nobody's address."""
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        # `dead::beef` and the slice `2000::2` are more often code.
        return 0x2000 <= int(address) >> 112 < 0xFF00 and match[0].count(":") > 2
    return 0 < address.packed[0] < 224 and not address.is_loopback and not _NUMBERING.search(_before(match, 12))


_IP = (
    Pattern(
        r"[0-9a-fA-F]{4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:]",
        r"(?<![0-9A-Za-z_])(?<!::)(?<!\b[0-9a-fA-F]{4}:)[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){1,6}"
        r"(?::[0-9a-fA-F]{1,4}|(?<=:):)(?!\w|:\w|\.\d)",
        _is_ip,
    ),
    Pattern(r"\d\.\d{1,3}\.\d{1,3}\.\d", r"\d(?<!\w\d)(?<!\d\.\d)\d{0,2}(?:\.\d{1,3}){3}(?!\w|\.\d)", _is_ip),
)

_TOKENS = "|".join(
    (
        r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
        r"AIza[\w-]{35}",  # Google
        r"(?:ya29\.|GOCSPX-)[\w-]{28,}",
        r"gh[pousr]_[A-Za-z0-9]{36,}",  # GitHub
        r"github_pat_\w{60,}",
        r"glpat-[\w-]{20,}",  # GitLab
        r"hf_[A-Za-z0-9]{34,}",  # Hugging Face
        r"npm_[A-Za-z0-9]{36,}",
        r"pypi-AgE[\w-]{50,}",
        r"sk-(?:proj|svcacct|admin|ant)-[\w-]{32,}",  # OpenAI, Anthropic
        r"sk-[A-Za-z0-9]{32,}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{20,}",  # Stripe
        r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
        r"xox[abeprs]-\d[A-Za-z0-9-]{10,}",  # Slack
        r"hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
        r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",  # JSON Web Tokens
    )
)
_KEY_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_NAMES = r"(?i:password|passwd|secret|token|(?:api|access|secret|private|account|auth)[_ -]?key)"
_ASSIGNED = rf"""{_NAMES}["']? {{0,8}}(?:=>|:=|[=:：]) {{0,8}}["']?"""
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
    after = _after(match, 12)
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
KINDS: dict[str, Sequence[Pattern]] = {"secret": _SECRET, "email": _EMAIL, "ip": _IP, "phone": _PHONE}
