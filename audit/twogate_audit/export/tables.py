"""CSV: a row for each call, or for each approval."""

import codecs
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

_WHO = ("principal", "agent", "workspace", "session_id", "call_id", "tool")
CALL_COLUMNS = (
    *("time", "id", "seq", *_WHO),
    *("decision", "by", "mode", "rules", "policy"),
    *("approval_id", "answer", "approver", "inferred"),
    *("profile", "enforced", "blocked"),
    *("status", "exit_code", "ended"),
)
APPROVAL_COLUMNS = (
    *("requested", "approval_id", "id", "seq", *_WHO, "rules", "policy", "profile", "enforced"),
    *("answer", "approver", "authenticated", "channel", "scope", "answered", "waited"),
    *("self_approved", "inferred", "uses", "expires", "ending", "ended", "withdrawn_by"),
)
_EXCEL_LIMIT = 32_767
_CUT = "… (cut short)"
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_SIGNS = "-=+@\u2212"
# Where the comma is the decimal mark, Excel begins a new cell at a semicolon, even in quotes.
_AFTER_SEMICOLON = re.compile(r'(?<=;)(?=[\s"]*([^\s"]))')
# The only letters in what a spreadsheet takes for a number, a date or a time.
_NUMBER_WORDS = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?|[ap]m?\s*$|(?<=[\d.])[et](?=[-+]?\d+(:|\s*$))|[年月日]"
)


def lines(columns: tuple[str, ...], rows: Iterable[Mapping[str, object]]) -> Iterator[bytes]:
    # Without the mark, Excel reads the file in the machine's legacy encoding.
    yield codecs.BOM_UTF8 + _line(columns)
    for row in rows:
        yield _line(_cell(row[column]) for column in columns)


def _line(row: Iterable[str]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(row)
    return buffer.getvalue().encode()


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Most cells repeat the row above.
    return _cached_cell_text(text) if len(text) <= 256 else cell_text(text)


def cell_text(value: str) -> str:
    """Return text that a spreadsheet shows as it is, and never runs or converts.

    Hidden characters are spelled out, and an apostrophe keeps the rest from being evaluated.
    """
    cell = value[: _EXCEL_LIMIT + 1]
    if not cell.isprintable():
        cell = "".join(
            ascii(char)[1:-1] if unicodedata.category(char) in _UNSEEN else char for char in cell
        )
    if ";" in cell:
        cell = _AFTER_SEMICOLON.sub(lambda next_: "'" * (_plain(next_[1])[:1] in _SIGNS), cell)
    if _is_evaluated(_plain(cell)):
        cell = "'" + cell
    # Excel counts UTF-16 code units.
    if len(cell) > _EXCEL_LIMIT // 2 and len(units := cell.encode("utf-16-le")) > 2 * _EXCEL_LIMIT:
        cell = units[: 2 * (_EXCEL_LIMIT - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    return cell


_cached_cell_text = lru_cache(1024)(cell_text)


def _plain(cell: str) -> str:
    """Full-width and small forms count as the signs and digits that they stand for."""
    return unicodedata.normalize("NFKC", cell).strip().casefold()


def _is_evaluated(plain: str) -> bool:
    # An apostrophe gets another, so that a reader can always take the first one off.
    if plain.startswith((*_SIGNS, "#", "'")) or plain in ("true", "false"):
        return True
    return any(map(str.isdigit, plain)) and not any(map(str.isalpha, _NUMBER_WORDS.sub("", plain)))
