"""What a record is made of, and what is derived from it.

A record holds names, numbers and digests. Free text goes in its payload, which the record binds
by a salted hash, so that deleting the payload leaves nothing to guess from.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
import rfc8785

from twogate_audit.errors import IntegrityError

Fields: TypeAlias = dict[str, Any]
"""A record as plain JSON, with the fields of any release. `record_types` has the typed form."""

VERSION = 1
SALT_BYTES = 32
STAND_IN = "~sha256:"
_LONGEST_NAME = 256
_decode = msgspec.json.Decoder(Fields).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_Exact: TypeAlias = Annotated[int, msgspec.Meta(gt=-(2**53), lt=2**53)]


class _Plain(msgspec.Struct, array_like=True):
    """For such fields, with names in ASCII, msgspec writes RFC 8785's bytes many times faster."""

    fields: dict[str, str | bool | _Exact | list[str] | None]


class Index(NamedTuple):
    """The columns by which a record is found. They follow from the record alone."""

    type: str
    id: str | None
    call_id: str | None
    started: str | None
    approval_id: str | None
    approval: str | None
    binding: str | None
    expires: str | None
    sources: str | None
    session: str | None
    late: str | None
    """The time of a record that was written while the clock stood behind an earlier record."""


INDEX_COLUMNS = ", ".join(Index._fields)


def index_of(record: Fields) -> Index:
    started = session = None
    if "session_id" in record:
        session = session_key(record["principal"], record["session_id"])
    if record.get("started"):
        started = call_key(record["principal"], record["session_id"], record["call_id"])
    requested = record.get("approval") == "requested"
    return Index(
        record["type"],
        record.get("id"),
        record.get("call_id"),
        started,
        record.get("approval_id"),
        record.get("approval"),
        record["binding"] if requested else record.get("standing"),
        record["expires"] if requested else None,
        record["policy"] if record["type"] == "policy" and "payload" in record else None,
        session,
        record["time"] if "behind" in record else None,
    )


def reached(record: Fields) -> str:
    """Return the latest time of this record and all before it. Unlike `time`, it never falls."""
    return str(record.get("behind", record["time"]))


def session_key(principal: str, session_id: str) -> str:
    """Join a session's two labels into a key that sorts by the id. No label holds a newline."""
    return f"{session_id}\n{principal}"


def call_key(principal: str, session_id: str, call_id: str) -> str:
    """Return the key by which the index finds the start of the call with these labels."""
    return sha256(f"{principal}\n{session_id}\n{call_id}".encode()).hexdigest()


def label(name: str) -> str:
    """Return a name as records hold it: itself if it is short and printable, else its digest."""
    if len(name) <= _LONGEST_NAME and name.isprintable() and not name.startswith(STAND_IN):
        return name
    return STAND_IN + sha256(name.encode(errors="surrogatepass")).hexdigest()


def possible_labels(name: str) -> list[str]:
    """Return what records may hold for a name that a person gave, which may be a label already."""
    return list(dict.fromkeys([label(name), *([name] if name.isprintable() else [])]))


def timestamp(seconds: float) -> str:
    """Return a time as records hold it: RFC 3339 in UTC, of one width, so that it sorts as text."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_fields(seq: int, body: object) -> Fields:
    """Return every field in the bytes of a record, whatever its shape."""
    # The bytes are hashed and exported as they are, so no space may lie around the object.
    if isinstance(body, bytes) and body[:1] == b"{" and body[-1:] == b"}":
        try:
            return _decode(body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
    raise IntegrityError(f"record {seq} is not the bytes of a JSON object")


def canonical(record: Fields) -> bytes:
    """Return the bytes of a record that are hashed and signed, as RFC 8785 defines them."""
    try:
        fields = msgspec.convert([record], _Plain).fields
        if "".join(fields).isascii():
            return _encode_sorted(fields)
    except (msgspec.ValidationError, UnicodeError):
        pass
    return rfc8785.dumps(record)


def plain(value: object) -> object:
    """Return what a payload holds for a value that JSON has no form for."""
    return dict(value) if isinstance(value, Mapping) else str(value)


def payload_digest(salt: bytes, body: bytes) -> str:
    """Return the hash by which a record binds its payload."""
    digest = sha256(salt)
    digest.update(body)
    return digest.hexdigest()


def checked_payload(seq: int, digest: object, salt: object, body: object) -> bytes:
    """Return a payload's bytes if they match the digest in its record, or else raise."""
    if body is None:
        raise IntegrityError(f"record {seq} has lost its payload")
    if not (
        isinstance(salt, bytes)
        and isinstance(body, bytes)
        and len(salt) == SALT_BYTES
        and payload_digest(salt, body) == digest
    ):
        raise IntegrityError(f"record {seq} has a payload that does not match its hash")
    return body
