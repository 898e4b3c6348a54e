"""Small values that change, such as tokens and pins, kept in the transactions of the log."""

import json
from typing import Any

from twogate_audit.stores.store import Transaction


def get(transaction: Transaction, kind: str, key: str) -> Any:
    row = transaction.first("SELECT value FROM kept WHERE kind = ? AND name = ?", kind, key)
    return json.loads(row[0]) if row else None


def every(transaction: Transaction, kind: str) -> dict[str, Any]:
    rows = transaction.rows("SELECT name, value FROM kept WHERE kind = ? ORDER BY name", kind)
    return {name: json.loads(value) for name, value in rows}


def put(transaction: Transaction, kind: str, key: str, value: object) -> None:
    transaction.run(
        "INSERT INTO kept VALUES (?, ?, ?)"
        " ON CONFLICT (kind, name) DO UPDATE SET value = excluded.value",
        *(kind, key, json.dumps(value)),
    )


def remove(transaction: Transaction, kind: str, key: str) -> None:
    transaction.run("DELETE FROM kept WHERE kind = ? AND name = ?", kind, key)
