"""Whether anyone is looking at the approvals now, in any process. If not, no call waits."""

import time

from twogate.state import kept
from twogate_audit.store import Transaction

LASTS = 10.0
"""Seconds. A watcher says again well before this that it is there."""
_KIND = "watcher"


def announce(transaction: Transaction, watcher: str) -> None:
    now = time.time()
    for name, until in kept.every(transaction, _KIND).items():
        if until < now:
            kept.remove(transaction, _KIND, name)
    kept.put(transaction, _KIND, watcher, now + LASTS)


def leave(transaction: Transaction, watcher: str) -> None:
    kept.remove(transaction, _KIND, watcher)


def anyone(transaction: Transaction) -> bool:
    return max(kept.every(transaction, _KIND).values(), default=0.0) > time.time()
