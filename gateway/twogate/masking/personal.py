"""Finds personal data. One pass of RE2 picks what has the right shape, and a library checks it.

A check digit lets one number in ten pass by chance, so the words before a number count too.
As with secrets, no shape admits a shell's operators, and every look around has a bound.
"""

import functools
import importlib
import re
import string
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from twogate.masking.finder import Scanner, compiled, may_be_split
from twogate.masking.formats import Span
from twogate_audit.event_loop import before_slow_step

Kinds: TypeAlias = frozenset[str]
Place: TypeAlias = tuple[int, int]

REACH = 400
"""How many bytes on either side of a place can belong to a value there, or to its label."""
_CHECKS_ON_THE_LOOP = 50

# An escape ends in a letter or a digit, and is no part of what follows it.
_ESCAPE = r"\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}"
_START = rf"(?:^|[^\w.]|[A-Za-z.)]\.|{_ESCAPE})"
_GAP = r"(?:[ +.-]|\xc2\xa0|\xe2\x80[\x89\x91\x93\xaf]|\\u(?:00a0|20(?:09|11|13|2f))|%20)"
_IS = r"""(?:\\t|[\\"' \t:=#>\[]){1,10}"""
_NUMBER = r"(?:[ _-]?(?:number|num|no\.?|nr\.?))?s?"
_PHONE_WORD = rf"(?i:(?:phone|mobile|\btel\.?|\bcell|\bfax){_NUMBER})"


def _label(words: str) -> re.Pattern[bytes]:
    return re.compile(rf"""(?:{words})(?:\\t|[\\"' \t:=#>\[/_-]){{0,10}}\Z""".encode())


_WORD = r"(?:(?<![A-Za-z])|(?<=\\[nrt])|(?<=[a-z])(?=[A-Z]))"
_ORDER_WORDS = (
    rf"{_WORD}(?i:(?:order|invoice|tracking|shipment|ticket|serial|sku|part|build|version)"
    rf"(?:{_NUMBER}|[ _-]?ids?))|{_WORD}[A-Z]{{2,5}}-"
)
_OF_AN_ORDER = _label(_ORDER_WORDS)
_OF_A_THING = _label(
    rf"{_ORDER_WORDS}|{_WORD}(?i:ids?|timestamp|hash|checksum|seed|nonce|size|progress|total)"
)
_OF_A_CARD = _label(
    rf"{_WORD}(?i:(?:(?:credit|debit|master)?card|cc|pan|visa|amex)(?:{_NUMBER}|[ _-]?id| is))"
)
_OF_A_PHONE = _label(_PHONE_WORD)
_IN_A_LABEL = string.ascii_letters.encode() + b"\\\"' \t:=#>[/_-."
_JOINED_BEFORE = re.compile(rb"(?<!\\u\w{3})[0-9A-Fa-f][.-]\Z")
_JOINED_AFTER = re.compile(rb"[.-]\d")
_DIGITS = re.compile(rb"\\u\w{4}|%20|(\d+)")


_library: Callable[[str], Any] = functools.cache(importlib.import_module)
"""Each takes tens of milliseconds to import, so it waits for the first value to check."""


def _follows(label: re.Pattern[bytes], data: bytes, start: int) -> bool:
    before = data[max(0, start - 32) : start]
    return _ends_with(label, before[len(before.rstrip(_IN_A_LABEL)) :])


@functools.lru_cache(maxsize=1024)
def _ends_with(label: re.Pattern[bytes], words: bytes) -> bool:
    return label.search(words) is not None


def _is_piece(data: bytes, start: int, end: int) -> bool:
    """Whether dots or dashes join it to more digits, as in a version or a UUID."""
    before = _JOINED_BEFORE.search(data, max(0, start - 2), start)
    return bool(before or _JOINED_AFTER.match(data, end))


def _shortenings(data: bytes, start: int, end: int) -> list[tuple[str, int]]:
    """Return the digits and their end, less one more group each time: another number may follow."""
    digits, ends = "", []
    for group in _DIGITS.finditer(data, start, end):
        if group[1]:
            digits += group[1].decode()
            ends.append((digits, group.end()))
    return ends[::-1]


# python-stdnum has the check digit, but not the networks' prefixes and usual lengths.
_ISSUED = re.compile(
    r"3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}|62\d{14,17}|(?=\d{16}\Z)"
    r"(?:4|5[1-5]|220[0-4]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720|352[89]|35[3-8]|60|64[4-9]|65"
    r"|5018|5020|5038|508|5893|6304|6759|676[1-3])\d+"
)
_FRACTION = re.compile(rb"\.(?!0\b)\d")


def _card(data: bytes, start: int, end: int) -> Place | None:
    is_unbroken = data[start:end].isdigit()
    is_named = _follows(_OF_A_CARD, data, start)
    is_other = not is_named and _follows(_OF_A_THING if is_unbroken else _OF_AN_ORDER, data, start)
    if is_other or _FRACTION.match(data, end):
        return None
    for digits, stop in _shortenings(data, start, end):
        is_usual = _ISSUED.fullmatch(digits) or (len(digits) == 19 and not is_unbroken)
        if (
            len(digits) >= 13
            and (is_usual or is_named)
            and _library("stdnum.luhn").is_valid(digits)
        ):
            return start, stop
    return None


def _iban(data: bytes, start: int, end: int) -> Place | None:
    iban = _library("stdnum.iban")
    while end - start >= 15:  # a word in capitals may follow the last group
        if iban.is_valid(data[start:end].decode(), check_country=False):
            return start, end
        end = data.rfind(b" ", start, end)
    return None


_OF_AN_SSN = _label(r"SSN-")


def _ssn(data: bytes, start: int, end: int) -> Place | None:
    ssn = _library("stdnum.us.ssn")
    if _is_piece(data, start, end) or not ssn.is_valid(data[start:end].decode().replace(" ", "-")):
        return None
    is_other = _follows(_OF_AN_ORDER, data, start) and not _follows(_OF_AN_SSN, data, start)
    return None if is_other else (start, end)


_SIGNED_NUMBER_OR_DATE = re.compile(rb"\+(?:\d++\.\d++(?![.-]\d)|\d{4}-\d\d-\d\d\b)")
_REGIONS = ("US", "GB", "DE", "FR", "IN", "AU")
"""Where a number may be from that has a label and no country code."""


def _is_phone(digits: str, region: str | None) -> bool:
    phonenumbers = _library("phonenumbers")
    # Parsing takes longer than the check, and only a national prefix makes it necessary.
    if len(local := digits.removeprefix("+1" if region is None else "1")) == 10 and (
        region == "US" or digits.startswith("+1")
    ):
        number = phonenumbers.PhoneNumber(1, int(local))
        return local[0] != "0" and bool(phonenumbers.is_valid_number(number))
    try:
        return bool(phonenumbers.is_valid_number(phonenumbers.parse(digits, region)))
    except phonenumbers.NumberParseException:
        return False


def _phone_in(
    regions: tuple[str | None, ...], data: bytes, start: int, end: int, sign: str = ""
) -> Place | None:
    for digits, stop in _shortenings(data, start, end)[:4]:
        if len(digits) >= (11 if sign + digits[0] == "+1" else 8) and any(
            _is_phone(sign + digits, region) for region in regions
        ):
            return start, stop
    return None


def _international(data: bytes, start: int, end: int) -> Place | None:
    if _SIGNED_NUMBER_OR_DATE.match(data, start) and not _follows(_OF_A_PHONE, data, start):
        return None
    return _phone_in((None,), data, start, end, "+")


def _north_american(data: bytes, start: int, end: int) -> Place | None:
    is_other = _is_piece(data, start, end) or _follows(_OF_A_THING, data, start)
    return None if is_other else _phone_in(("US",), data, start, end)


# Scripts that put no spaces around an address take three bytes a letter, and are left out.
_LETTER = r"(?:[A-Za-z0-9]|[\xc3-\xd5][\x80-\xbf]|\\u0(?:0[c-f]|[1-4][0-9a-f])[0-9a-f])"
_LOCAL_BYTES = bytes(c for c in range(256) if re.match(rb"[\w.+%'\\\x80-\xff-]", bytes([c])))
_LOCAL_PART = re.compile(
    rf"(?:{_ESCAPE})|((?:[DdOo]')?{_LETTER}(?:{_LETTER}|[_.+-]|%2B)*+)".encode()
)
_DOMAIN = re.compile(
    rf"(?!v?\d+\.\d)(?:(?:{_LETTER}|-){{1,63}}+\.){{1,8}}([A-Za-z]{{2,24}}+)(?![0-9_(])".encode()
)
_ENDINGS_OF_FILES = re.compile(
    rb"png|jpe?g|gif|svg|webp|ico|css|[mc]?js|tsx?|json|html|txt|log|py|ya?ml|gz|service|socket|timer"
)
_USER_OF_A_URL = re.compile(rb"://(?:[^\s/@:\"',\\]*:)?\Z")
_PATH_ON_A_HOST = re.compile(rb":(?:[~/]|[\w.-]+(?:/|\.git\b))")


def _email(data: bytes, at: int, end: int) -> Place | None:
    """`at` and `end` hold only the @ sign, since RE2 would be slow to find an address's start."""
    domain = _DOMAIN.match(data, end)
    if not domain or _ENDINGS_OF_FILES.fullmatch(domain[1]):
        return None
    before = data[max(0, at - REACH // 2) : at]
    first = at - len(before) + len(before.rstrip(_LOCAL_BYTES))
    parts = list(_LOCAL_PART.finditer(data, first, at))
    if not (parts and parts[-1][1] and parts[-1].end() == at) or parts[-1][1] == b"git":
        return None
    # A mask there would hide from an approver which host is meant.
    start = parts[-1].start()
    is_login = _USER_OF_A_URL.search(data, max(0, start - 64), start)
    return None if is_login or _PATH_ON_A_HOST.match(data, domain.end()) else (start, domain.end())


class Shape(NamedTuple):
    kind: str
    pattern: str
    """For RE2, with one group. It matches in plain text and within JSON alike."""
    check: Callable[[bytes, int, int], Place | None]
    """Given the group's place, it returns the value's, if there is one."""


_NANP = r"[2-9]\d\d"
_SHAPES = (
    Shape(
        "card",
        rf"(?:{_START}|(?i:card|cc|pan)_?)((?:2[2-7]|[3-6]\d)\d\d"
        rf"(?:\d{{9,15}}|(?:{_GAP}\d{{4}}){{3}}(?: \d{{3}})?|{_GAP}\d{{6}}{_GAP}\d{{4,5}}))\b",
        _card,
    ),
    Shape(
        "iban",
        rf"{_START}([A-Z]{{2}}\d\d"
        r"(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?))\b",
        _iban,
    ),
    Shape("us_ssn", rf"{_START}(\d{{3}}-\d\d-\d{{4}})\b", _ssn),
    Shape(
        "us_ssn",
        rf"(?i:(?:ssn|social[ _-]?security){_NUMBER}(?: is)?){_IS}(\d{{3}} ?\d\d ?\d{{4}})\b",
        _ssn,
    ),
    Shape("phone", rf"{_START}(\+[1-9](?:[ ().-]{{0,2}}\d){{7,15}})\b", _international),
    Shape(
        "phone",
        rf"{_START}((?:1[ .-])?(?:\({_NANP}\) ?{_NANP}[ .-]|{_NANP}-{_NANP}-|{_NANP}\.{_NANP}\.)"
        r"\d{4})\b",
        _north_american,
    ),
    Shape(
        "phone",
        rf"{_PHONE_WORD}{_IS}(\(?\d(?:[ ()./-]{{0,2}}\d){{7,13}})\b",
        functools.partial(_phone_in, _REGIONS),
    ),
    Shape("email", r"(?:^|[^\\])[\w\x80-\xbf+-](@|%40)[\w\x80-\xff\\-]+\.[\w\x80-\xff\\]", _email),
)
KINDS: Kinds = frozenset(shape.kind for shape in _SHAPES)
NO_KINDS: Kinds = frozenset()

_UNFINISHED_NUMBER = rf"[+(\d](?:[\d()/]|{_GAP}){{0,40}}(?:[\xc2\xe2]\x80?|[%\\]\w{{0,4}})?"
_UNFINISHED = {
    "email": r"[\w\x80-\xff][\w\x80-\xff.+%'\\@:~/-]*",
    "iban": r"[A-Z]{1,2}(?:\d[A-Z0-9 ]{0,42})?",
}


class PersonalFinder(Scanner):
    """Finds personal data of some kinds."""

    reads_labels = True

    def __init__(self, kinds: Kinds) -> None:
        self._kinds, self._shapes = kinds, [shape for shape in _SHAPES if shape.kind in kinds]

    @functools.cached_property
    def _hints(self) -> Any:
        return compiled("|".join(shape.pattern for shape in self._shapes).encode(), groups=True)

    @functools.cached_property
    def _unfinished(self) -> Any:
        starts = sorted({_UNFINISHED.get(kind, _UNFINISHED_NUMBER) for kind in self._kinds})
        return compiled(rf"(?:{'|'.join(starts)})\z".encode())

    def unfinished_start(self, data: bytes) -> int:
        """Return where a value may start that has not yet ended, or else the length."""
        found = self._unfinished.search(data, max(0, len(data) - REACH))
        return found.start() if found else len(data)

    def may_find(self, data: bytes) -> bool:
        # Ids often have the shape, and checking them here is quicker than walking a JSON value.
        return may_be_split(data) or next(self._each_span(data), None) is not None

    def _plain_spans(self, data: bytes) -> list[Span]:
        return list(self._each_span(data))

    def _each_span(self, data: bytes) -> Iterator[Span]:
        at = checks = 0
        while at < len(data) and (hint := self._hints.search(data, at)):
            if (checks := checks + 1) == _CHECKS_ON_THE_LOOP:
                before_slow_step()
            shape = self._shapes[(group := hint.lastindex) - 1]
            if place := shape.check(data, *hint.span(group)):
                yield Span(place[0], place[1], shape.kind)
            at = place[1] if place else hint.start() + 1


@functools.cache
def finder_of(kinds: Kinds) -> PersonalFinder:
    return PersonalFinder(kinds)


_logged = NO_KINDS


def logged() -> Kinds:
    """Return the kinds that the configs of this process keep out of their logs."""
    return _logged


def learn_logged(kinds: Kinds) -> None:
    global _logged
    _logged |= kinds
