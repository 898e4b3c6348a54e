"""CSV: a row for each call, or for each approval."""

import codecs
import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from twogate_audit.export import cells

_WHO = ("principal", "agent", "workspace", "session_id", "call_id", "tool")
_CALL_COLUMNS = (
    *("time", "id", "seq", *_WHO),
    *("decision", "by", "mode", "rules", "policy"),
    *("approval_id", "answer", "approver", "inferred"),
    *("profile", "enforced", "blocked"),
    *("status", "exit_code", "ended"),
)
_APPROVAL_COLUMNS = (
    *("requested", "approval_id", "id", "seq", *_WHO, "rules", "policy", "profile", "enforced"),
    *("answer", "approver", "authenticated", "channel", "scope", "answered", "waited"),
    *("self_approved", "inferred", "uses", "expires", "ending", "ended", "withdrawn_by"),
)
_remembered = lru_cache(1024)(cells.text)


def of_calls(calls: Iterable[Mapping[str, object]], *, payloads: bool = False) -> Iterator[bytes]:
    """Yield the lines of a table of the rows that `call_rows` gives."""
    return _table(_CALL_COLUMNS + ("arguments", "erased") * payloads, calls)


def of_approvals(
    approvals: Iterable[Mapping[str, object]], *, payloads: bool = False
) -> Iterator[bytes]:
    """Yield the lines of a table of the rows that `list_approvals` gives."""
    return _table(_APPROVAL_COLUMNS + ("reason",) * payloads, approvals)


def _table(columns: tuple[str, ...], rows: Iterable[Mapping[str, object]]) -> Iterator[bytes]:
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
    return _remembered(text) if len(text) <= 256 else cells.text(text)
