"""Whether anyone is looking at the approvals now, in any process. If not, no call waits."""

import time

from twogate.state import key_values
from twogate_audit.stores.store import Transaction

LASTS = 10.0
"""Seconds. A watcher says again well before this that it is there."""
_KIND = "watcher"


def announce(transaction: Transaction, watcher: str) -> None:
    now = time.time()
    for name, until in key_values.every(transaction, _KIND).items():
        if until < now:
            key_values.remove(transaction, _KIND, name)
    key_values.put(transaction, _KIND, watcher, now + LASTS)


def leave(transaction: Transaction, watcher: str) -> None:
    key_values.remove(transaction, _KIND, watcher)


def anyone(transaction: Transaction) -> bool:
    return max(key_values.every(transaction, _KIND).values(), default=0.0) > time.time()
