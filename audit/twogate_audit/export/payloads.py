"""Reading payloads for an export. Each is checked, or is known to have been erased."""

import json
from typing import Any

from twogate_audit.errors import IntegrityError
from twogate_audit.log import parts
from twogate_audit.log.erasures import Erasures
from twogate_audit.stores.store import Transaction


def exported_body(
    transaction: Transaction, seq: int, digest: object, erasures: Erasures
) -> bytes | None:
    """Return the payload's bytes, or None if it was erased.

    Raises `IntegrityError` if it was changed, or is gone with no erasure.
    """
    if seq in erasures:
        return None
    if (body := parts.read(transaction, seq, digest)) is None:
        erasures.reload(transaction)  # it may have been erased since the export began
        if seq not in erasures:
            raise IntegrityError(f"record {seq} has lost its payload")
    return body


def parse_payload(body: bytes) -> dict[str, Any]:
    """Parse a payload. Python writes NaN and Infinity, which JSON lacks, so they become strings."""
    return dict(json.loads(body, parse_constant=str))
