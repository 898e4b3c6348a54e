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
_CHECKS_BEFORE_SKIPPING = 16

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
_ORDERS = "order|invoice|tracking|shipment|ticket|serial|sku|part|build|version"
_THINGS = "id|ids|timestamp|hash|checksum|seed|nonce|size|progress|total"
_CARD_WORD = rf"(?i:(?:(?:credit|debit|master)?card|cc|pan|visa|amex)(?:{_NUMBER}|[ _-]?id| is))"
_ORDER_WORDS = rf"{_WORD}(?i:(?:{_ORDERS})(?:{_NUMBER}|[ _-]?ids?))|{_WORD}[A-Z]{{2,5}}-"
_OF_AN_ORDER = _label(_ORDER_WORDS)
_OF_A_THING = _label(rf"{_ORDER_WORDS}|{_WORD}(?i:{_THINGS})")
_OF_A_CARD = _label(_WORD + _CARD_WORD)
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
    if (whole := data[start:end]).isdigit():
        return [(whole.decode(), end)]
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


_PLAIN = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes((0, 2, 4, 6, 8, 1, 3, 5, 7, 9)))


def _fails_luhn(digits: bytes) -> bool:
    """Spares the library, which is slow, nine in ten of the ids that have a card's shape."""
    return sum(digits[::-2].translate(_PLAIN) + digits[-2::-2].translate(_DOUBLED)) % 10 != 0


def _card(data: bytes, start: int, end: int) -> Place | None:
    if (is_unbroken := data[start:end].isdigit()) and _fails_luhn(data[start:end]):
        return None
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


_TO_LAYOUT = str.maketrans(string.digits + string.ascii_uppercase, "0" * 10 + "A" * 26)


@functools.lru_cache(maxsize=1024)
def _is_layout_of(country: str, account: str) -> bool:
    """The library is slow to look a country up, so it is asked once, about a blank account."""
    iban = _library("stdnum.iban")
    check = iban.calc_check_digits(f"{country}00{account}")
    return bool(iban.is_valid(country + check + account, check_country=False))


def _iban(data: bytes, start: int, end: int) -> Place | None:
    while end - start >= 15:  # a word in capitals may follow the last group
        number = data[start:end].decode().replace(" ", "")
        has_layout = _is_layout_of(number[:2], number[4:].translate(_TO_LAYOUT))
        if has_layout and _library("stdnum.iso7064.mod_97_10").is_valid(number[4:] + number[:4]):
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


_SERVICES = (
    *("fixed_line", "mobile", "toll_free", "premium_rate", "shared_cost", "personal_number"),
    *("voip", "pager", "uan", "voicemail"),
)


@functools.cache
def _plans_of_north_america() -> re.Pattern[str]:
    """The library's plans as one pattern. Its own check tries 25 countries in turn."""
    phonenumbers = _library("phonenumbers")
    regions = phonenumbers.region_codes_for_country_code(1)
    plans = map(phonenumbers.PhoneMetadata.metadata_for_region, regions)
    services = (getattr(plan, name) for plan in plans for name in _SERVICES)
    patterns = (each.national_number_pattern for each in services if each)
    return re.compile("|".join(dict.fromkeys(filter(None, patterns))))


def _is_phone(digits: str, region: str | None) -> bool:
    if len(local := digits.removeprefix("+1" if region is None else "1")) == 10 and (
        region == "US" or digits.startswith("+1")
    ):
        return _plans_of_north_america().fullmatch(local) is not None
    phonenumbers = _library("phonenumbers")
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
    """For RE2 and `re` alike, with one group. It matches in plain text and within JSON."""
    check: Callable[[bytes, int, int], Place | None]
    """Given the group's place, it returns the value's, if there is one."""


_NANP = r"[2-9]\d\d"
# A magnetic stripe's first track starts with %B, and a short option needs no space.
_JOINED_TO_A_CARD = r"(?i:card|cc|pan)_?|%B|(?:^|[ \t\n\"'])-[A-Za-z]"
_NETWORK = r"(?:2[2-7]|[3-6]\d)\d\d"
_IN_GROUPS = rf"(?:{_GAP}\d{{4}}){{3}}(?: \d{{3}})?|{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
_CARD = Shape(
    "card", rf"(?:{_START}|{_JOINED_TO_A_CARD})({_NETWORK}(?:\d{{9,15}}|{_IN_GROUPS}))\b", _card
)
_SHAPES = (
    _CARD,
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


def _other_ending(words: set[str], unlike: str = "", first: str = "") -> str:
    """A pattern for the end of a text whose last word is none of these. RE2 cannot look behind."""
    if "" in words:  # a letter before it would make it the end of a longer word
        return "[A-Z]" if first.isupper() else "[A-Za-z]"
    lasts = sorted({word[-1] for word in words})
    rests = ({word[:-1] for word in words if word[-1] == last} for last in lasts)
    longer = (_other_ending(rest, "", last) + last for rest, last in zip(rests, lasts, strict=True))
    return f"(?:^|[^{''.join(lasts)}{unlike}]|{'|'.join(longer)})"


def _card_unless_named() -> str:
    """Matches wherever `_card` may find a value, but not at a number under a usual id's name."""
    endings = ("", "s", "_number", "Number", "_no", "No", " number")
    names = {*_THINGS.split("|"), *(a + b for a in _ORDERS.split("|") for b in endings)}
    names |= {"ID", *(name[0].upper() + name[1:] for name in names)}
    signs = r"""\\"' :=#>\["""
    before = (
        rf"(?:{_other_ending(names, signs)}|{_CARD_WORD}|[{signs}]{{10}})[{signs}]{{1,10}}"
        rf"|^|[^\w.{signs}]|[A-Za-z.)]\.|{_ESCAPE}|{_JOINED_TO_A_CARD}"
    )
    return rf"(?:(?:{before}){_NETWORK}\d{{9,15}}|(?s:.){{0,6}}{_NETWORK}(?:{_IN_GROUPS}))\b"


class PersonalFinder(Scanner):
    """Finds personal data of some kinds."""

    reads_labels = True

    def __init__(self, kinds: Kinds) -> None:
        self._kinds, self._shapes = kinds, [shape for shape in _SHAPES if shape.kind in kinds]

    @functools.cached_property
    def _hints(self) -> Any:
        return compiled("|".join(shape.pattern for shape in self._shapes).encode())

    @functools.cached_property
    def _groups(self) -> re.Pattern[bytes]:
        """RE2 is quick to find a match, and slow to tell where its groups are."""
        return re.compile(self.pattern())

    @functools.cached_property
    def _hints_but_ids(self) -> Any:
        """For a list of records, where to look at each one's id in Python would take long."""
        others = (shape.pattern for shape in self._shapes if shape is not _CARD)
        return compiled("|".join((_card_unless_named(), *others)).encode())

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
            found: Any = self._groups.match(data, hint.start())
            shape, (start, end) = self._shapes[found.lastindex - 1], found.span(found.lastindex)
            if place := shape.check(data, start, end):
                yield Span(place[0], place[1], shape.kind)
            at = place[1] if place else found.start() + 1
            may_skip = checks > _CHECKS_BEFORE_SKIPPING and shape is _CARD and not place
            if may_skip and _follows(_OF_A_THING, data, start):
                ahead = self._hints_but_ids.search(data, at)
                at = ahead.start() if ahead else len(data)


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
