"""Payloads on their way out: checked, or known to have been erased."""

import json
from typing import Any

from twogate_audit.log import parts
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction


def body(transaction: Transaction, record: Record, erasures: Erasures) -> bytes | None:
    """None if it was erased. `IntegrityError` if it was changed, or is gone with no erasure."""
    seq = record["seq"]
    row = transaction.first("SELECT salt, body FROM payloads WHERE seq = ?", seq)
    if row is None and seq not in erasures:  # it may have been erased since the export began
        for erasure in query.select(transaction, "type = 'erasure'"):
            erasures.add(erasure)
    return None if seq in erasures else parts.checked(transaction, record, *(row or (None, None)))


def parse(payload: bytes) -> dict[str, Any]:
    """Python writes NaN and Infinity, which JSON lacks, so they become strings."""
    return dict(json.loads(payload, parse_constant=str))
