"""How payloads are stored, so that a long value is kept once however many payloads hold it.

A payload's bytes, which its record binds and every reader is given, are plain ASCII JSON. Its row
may instead hold references, between two NULs, to rows of `parts`. A part is JSON in UTF-8, and
may itself refer to stretches of one other part. `part_uses` lists the parts that each payload
needs, and a part is deleted with the last of those.
"""

import json
import os
import secrets
import string
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from json.encoder import encode_basestring_ascii
from typing import Any

from twogate_audit import large_json
from twogate_audit.errors import IntegrityError
from twogate_audit.event_loop import before_slow_step
from twogate_audit.log import records
from twogate_audit.log.records import Fields
from twogate_audit.stores.store import Transaction

Mask = Callable[[bytes], bytes]
"""From a payload's JSON to what may be stored of it."""

SHORTEST = 1024
"""A shorter value takes less room where it stands than as a part."""
_LONGEST = 1 << 30
_PROBE, _MOST_PROBES = 96, 100
# How a text recurs: as it is, as added or removed lines of a diff, or as the words of a command.
_FORMS = ((b"", b""), (b"\\n", b"\\n+"), (b"\\n", b"\\n-"), (b" ", b'","'))
# Marks the place of an `Encoded`. It is never stored, so no caller can learn and imitate it.
_PLACE = "".join(secrets.choice(string.ascii_lowercase) for _ in range(32))
_UNICODE = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=records.plain)


class Encoded:
    """A value as ASCII JSON, so that the work of writing it is done once and ahead of time."""

    def __init__(self, text: bytes) -> None:
        self.text = text


class Part(Encoded):
    """A value for a payload, encoded and masked. Bytes are taken to be JSON in UTF-8 already.

    What it has in common with `like` is not stored a second time.
    """

    def __init__(self, value: object, mask: Mask, like: "Part | None" = None) -> None:
        self.plain = value if isinstance(value, bytes) else _utf8(value)
        self.text = _escaped(self.plain)
        shown = mask(self.text)
        self.is_masked = shown != self.text
        if self.is_masked:
            self.plain = _utf8(large_json.loads(shown))
            self.text = _escaped(self.plain)
        self.body = self.plain
        if like and like.base is None:
            self.body = b"".join(_difference(self.plain, like))
        self.base: Part | None = like if b"\0" in self.body else None
        self.digest: str = sha256(self.body).hexdigest()[:32]


def spliced(
    value: object, mask: Mask | None = None, *, sort_keys: bool = False
) -> tuple[list[bytes], list[Any], bool]:
    """Encode a value but for each `Encoded` in it.

    Returns the JSON around those, the `Encoded` values in order, and whether `mask` changed it.
    """
    found: list[Encoded] = []

    def stand_in(inner: object) -> object:
        if not isinstance(inner, Encoded):
            return records.plain(inner)
        found.append(inner)
        return _PLACE

    encoder = json.JSONEncoder(separators=(",", ":"), sort_keys=sort_keys, default=stand_in)
    text = encoder.encode(value).encode()
    shown = mask(text) if mask else text
    return shown.split(f'"{_PLACE}"'.encode()) if found else [shown], found, shown != text


def interleaved(around: list[bytes], between: list[bytes]) -> Iterator[bytes]:
    yield around[0]
    for pair in zip(between, around[1:], strict=True):
        yield from pair


def store(transaction: Transaction, seq: int, payload: object, mask: Mask) -> Fields:
    """Write a payload, which may hold `Part`s. Returns the fields that its record needs."""
    around, parts, is_masked = spliced(payload, mask)
    texts = [part.text for part in parts]
    if sum(map(len, texts)) > 8 * large_json.LARGE:
        before_slow_step()
    digest = sha256(salt := os.urandom(records.SALT_BYTES))
    for piece in interleaved(around, texts):
        digest.update(piece)
    if parts and _store_parts(transaction, seq, parts):
        texts = [b"\0%s\0" % part.digest.encode() for part in parts]
    body = b"".join(interleaved(around, texts))
    is_masked = is_masked or any(part.is_masked for part in parts)
    transaction.run("INSERT INTO payloads VALUES (?, ?, ?)", seq, salt, body)
    return {"payload": digest.hexdigest(), **({"masked": True} if is_masked else {})}


def _store_parts(transaction: Transaction, seq: int, parts: list[Part]) -> bool:
    """Store the parts. Returns False if one is there but damaged, which must not spread."""
    needed = {one.digest: one.body for part in parts for one in (part, part.base) if one}
    found = {digest: _stored(transaction, digest) for digest in needed}
    if any(body not in (None, needed[digest]) for digest, body in found.items()):
        return False
    for digest, body in needed.items():
        if found[digest] is None:
            transaction.run("INSERT INTO parts VALUES (?, ?)", digest, body)
        transaction.run("INSERT INTO part_uses VALUES (?, ?)", seq, digest)
    return True


def read(transaction: Transaction, seq: int, digest: object) -> bytes | None:
    """Return the bytes of a record's payload, checked against `digest`. None if it is not there."""
    row = transaction.first("SELECT salt, body FROM payloads WHERE seq = ?", seq)
    return None if row is None else checked(transaction, seq, digest, *row)


def checked(
    transaction: Transaction,
    seq: int,
    digest: object,
    salt: object,
    body: object,
    used: dict[str, bytes] | None = None,
) -> bytes:
    """Turn a row of `payloads` into the bytes that `digest` binds, or raise `IntegrityError`.

    `used` is filled with the parts that this took.
    """
    if isinstance(body, bytes) and b"\0" in body:
        with suppress(ValueError, LookupError):  # left as it is, it fails the check below
            body = _escaped(_expanded(transaction, body, {} if used is None else used))
    return records.checked_payload(seq, digest, salt, body)


def size(transaction: Transaction, seq: int) -> int | None:
    """Return how many bytes a payload and its parts take. None if there is no such payload."""
    row = transaction.first(
        "SELECT length(body), (SELECT sum(length(parts.body)) FROM part_uses"
        " JOIN parts ON parts.digest = part_uses.digest WHERE part_uses.seq = payloads.seq)"
        " FROM payloads WHERE seq = ?",
        seq,
    )
    return None if row is None else int(row[0]) + int(row[1] or 0)


def delete(transaction: Transaction, seq: int) -> None:
    """Delete a payload, and the parts that no other needs."""
    digests = uses(transaction, seq)
    transaction.run("DELETE FROM payloads WHERE seq = ?", seq)
    if digests:
        transaction.run("DELETE FROM part_uses WHERE seq = ?", seq)
    for digest in digests:
        if not transaction.first("SELECT 1 FROM part_uses WHERE digest = ? LIMIT 1", digest):
            transaction.run("DELETE FROM parts WHERE digest = ?", digest)


def uses(transaction: Transaction, seq: int) -> set[str]:
    rows = transaction.rows("SELECT digest FROM part_uses WHERE seq = ?", seq)
    return {digest for (digest,) in rows}


def refuse_strays(transaction: Transaction, use_count: int) -> None:
    """Raise if there is a part that no payload needs, since an erasure would leave it behind.

    `use_count` is how many rows of `part_uses` the payloads explain.
    """
    uses = "SELECT 1 FROM part_uses WHERE part_uses.digest = parts.digest"
    unused = transaction.first(f"SELECT 1 FROM parts WHERE NOT EXISTS ({uses}) LIMIT 1")
    if unused or transaction.first("SELECT count(*) FROM part_uses") != (use_count,):
        raise IntegrityError("the log holds a part of a payload that no record accounts for")


def _stored(transaction: Transaction, digest: str) -> Any:
    row = transaction.first("SELECT body FROM parts WHERE digest = ?", digest)
    return row[0] if row else None


def _expanded(
    transaction: Transaction, body: bytes, used: dict[str, bytes], levels: int = 2
) -> bytes:
    """Replace references with their parts. Rows may be forged, so depth and length are limited."""
    if b"\0" not in body:
        return body
    pieces, length = body.split(b"\0"), 0
    if not levels or len(pieces) % 2 == 0:
        raise ValueError("not a list of references")
    sources: dict[tuple[str, int], bytes] = {}
    for at in range(1, len(pieces), 2):
        digest, *stretch = pieces[at].decode().split(" ")
        form, start, end = map(int, stretch or (0, 0, _LONGEST))
        if digest not in used:
            if not isinstance(found := _stored(transaction, digest), bytes):
                raise LookupError(digest)
            if len(found) > large_json.LARGE:
                before_slow_step()
            used[digest] = _expanded(transaction, found, used, levels - 1)
        if (digest, form) not in sources:
            sources[digest, form] = _in_form(used[digest], form)
        pieces[at] = sources[digest, form][start:end]
        if (length := length + len(pieces[at])) > _LONGEST:
            raise ValueError("longer than a row can be")
    return b"".join(pieces)


def _in_form(text: bytes, form: int) -> bytes:
    return text.replace(*_FORMS[form]) if form else text


def _difference(text: bytes, base: Part) -> Iterator[bytes]:
    """Yield the text, with references in place of long stretches of the base."""
    sources = [_in_form(base.plain, form) for form in range(len(_FORMS))]
    done, at, stride = 0, 0, _PROBE
    for _ in range(_MOST_PROBES):
        if len(probe := text[at : at + _PROBE]) < _PROBE:
            break
        matches = [
            (_common(text, at, source, found, len(text) - at), form, found)
            for form, source in enumerate(sources)
            if (found := source.find(probe)) >= 0
        ]
        if not matches:
            at, stride = at + stride, stride * 3 // 2
            continue
        after, form, found = max(matches)
        before = _common(text, at, sources[form], found, min(at - done, found), backwards=True)
        yield text[done : at - before]
        yield b"\0%s %d %d %d\0" % (base.digest.encode(), form, found - before, found + after)
        done, at, stride = at + after, at + after, _PROBE
    yield text[done:]


def _common(one: bytes, i: int, other: bytes, j: int, most: int, backwards: bool = False) -> int:
    """Return for how many bytes the two agree, from these places on or up to them."""
    length, step = 0, 1 << 16
    while step:
        a, b = (i - length - step, j - length - step) if backwards else (i + length, j + length)
        if length + step <= most and one[a : a + step] == other[b : b + step]:
            length += step
        else:
            step //= 2
    return length


def _utf8(value: object) -> bytes:
    return large_json.dumps(value, _UNICODE).encode(errors="surrogatepass")


def _escaped(text: bytes) -> bytes:
    """Turn JSON in UTF-8 into the ASCII that `json` writes for the same value."""
    if text.isascii():
        return text.replace(b"\x7f", b"\\u007f")
    whole = text.decode(errors="surrogatepass")
    runs = (whole[at : at + large_json.LARGE] for at in range(0, len(whole), large_json.LARGE))
    # Quoting it as a string also escapes its quotes and backslashes, which is taken back.
    quoted = (encode_basestring_ascii(run)[1:-1].encode() for run in runs)
    return b"".join(run.replace(b'\\"', b'"').replace(b"\\\\", b"\\") for run in quoted)
