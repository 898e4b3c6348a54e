"""Reading payloads, each checked against the hash in its record."""

from typing import Any

from twogate_audit import large_json
from twogate_audit.log import parts, records
from twogate_audit.log.record_types import ApprovalRecord, Record
from twogate_audit.stores.store import Transaction

_NAMES = ("principal", "session_id", "call_id", "tool", "workspace", "agent", "approver")


def payload_of(transaction: Transaction, record: Record) -> dict[str, Any] | None:
    """Return a record's payload, or None if it has none or it is gone."""
    body = parts.read(transaction, record.seq, record.payload)
    return None if body is None else dict(large_json.loads(body))


def has_payload(transaction: Transaction, record: Record) -> bool:
    """Return whether its payload is stored. Each record of a call has one until it is erased."""
    return transaction.first("SELECT 1 FROM payloads WHERE seq = ?", record.seq) is not None


def names_in(transaction: Transaction, record: Record) -> dict[str, str]:
    """Return the names that a record has, by field.

    One that it holds as a digest is spelled out from the payload, unless that was erased.
    """
    names = {key: name for key in _NAMES if (name := getattr(record, key, None)) is not None}
    if any(name.startswith(records.STAND_IN) for name in names.values()):
        names |= (payload_of(transaction, record) or {}).get("names", {})
    if isinstance(record, ApprovalRecord) and record.inferred:
        names["approver"] = names["principal"]
    return names
