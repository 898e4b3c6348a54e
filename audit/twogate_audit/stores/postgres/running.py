"""Which calls are running now, on any replica.

A running call holds an advisory lock on the connection that writes its records. So the lock costs
no round trip of its own, is there before the call's decision is, and goes when the replica does.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from hashlib import sha256

from twogate_audit.errors import StorageError
from twogate_audit.stores.store import Transaction

_TICK_SECONDS = 0.2
_HELD_ELSEWHERE = """
    SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND pid <> ?
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (classid::bigint << 32 | objid::bigint) = ?
"""


class SharedRunning:
    def __init__(
        self,
        reading: Callable[[], AbstractContextManager[Transaction]],
        refresh: Callable[[], None],
        closed: threading.Event,
    ) -> None:
        """`refresh` must call `catch_up` with a live connection."""
        self._reading, self._refresh, self._closed = reading, refresh, closed
        self._guard = threading.Lock()
        self._held: set[str] = set()
        self._locked: set[str] = set()
        self._holder: Transaction | None = None
        self._backend = 0
        self._is_refreshing = False

    def hold(self, call: str) -> bool:
        with self._guard:
            if call in self._held:
                return False
            self._held.add(call)
            if not self._is_refreshing:
                threading.Thread(target=self._keep_up, name="twogate-running", daemon=True).start()
                self._is_refreshing = True
            return True

    def release(self, call: str) -> None:
        with self._guard:
            self._held.discard(call)

    def release_all(self) -> None:
        with self._guard:
            self._held.clear()

    def includes(self, call: str) -> bool:
        if call in self._held:
            return True
        with self._reading() as transaction:
            return transaction.first(_HELD_ELSEWHERE, self._backend, _key(call)) is not None

    def catch_up(self, connection: Transaction, backend: int) -> None:
        """Lock the running calls and unlock the rest. If that fails, close the connection."""
        with self._guard:
            held = set(self._held)
        locked = self._locked if connection is self._holder else set()
        self._holder, self._backend, self._locked = connection, backend, held
        # They are shared, so that this never waits for a lock that an abandoned connection holds.
        for call in held - locked:
            connection.run("SELECT pg_advisory_lock_shared(?)", _key(call))
        for call in locked - held:
            connection.run("SELECT pg_advisory_unlock_shared(?)", _key(call))

    def _keep_up(self) -> None:
        """Release locks while nothing is written, and take them again after a server's restart."""
        while not self._closed.wait(_TICK_SECONDS):
            with self._guard:
                if not (self._held or self._locked):
                    self._is_refreshing = False
                    return
            with suppress(StorageError):
                self._refresh()


def _key(call: str) -> int:
    return int.from_bytes(sha256(call.encode(errors="surrogatepass")).digest()[:8]) >> 1
