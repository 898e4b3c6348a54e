"""The pipeline's door to the log.

A method that writes returns only once its records are durable, and writes them even if the task
that awaits it is cancelled. A method that reads and is not `async` may wait for PostgreSQL, so
the event loop calls it through `read`. A failure of storage is a `GatewayError`, and is not
remembered.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from twogate.config.settings import AuditSettings
from twogate.errors import GatewayError
from twogate.model import Caller, JsonObject, ToolCall
from twogate.stages import Admitted
from twogate.state import approvals, entries, handover, presence
from twogate.state.approvals import Reviewer, Scope
from twogate.state.facts import Earlier
from twogate.state.fingerprints import Fingerprints
from twogate.state.known_secrets import open_log
from twogate.state.publisher import Publisher, warn
from twogate.state.tallies import Tallies, Tally, key_of
from twogate.state.writer import Writer
from twogate.telemetry.observers import timed
from twogate.threads import at_once_or_in_thread, without_cancelling
from twogate_audit.errors import AuditError
from twogate_audit.log.log import Appender, Log
from twogate_audit.log.place import Place
from twogate_audit.log.records import Record, label
from twogate_audit.read import query
from twogate_audit.read.selection import Selection
from twogate_audit.stores.sqlite.store import SqliteStore
from twogate_audit.stores.store import MOST_READERS, Store, Transaction

T = TypeVar("T")
Args = TypeVarTuple("Args")

_POLL_SECONDS = 0.05


class State:
    def __init__(self, log: Log, audit: AuditSettings) -> None:
        self._log = log
        self.fingerprints, self.tallies = Fingerprints(log), Tallies()
        self._running = log.store.running
        self._publisher = Publisher(audit)
        self._writer = Writer(log, self._publisher.offer)
        # Threads of their own, so that a stuck database takes none from other work.
        self._readers = ThreadPoolExecutor(MOST_READERS, "twogate-read")
        self._polling = asyncio.Lock()

    @classmethod
    def open(
        cls, place: Place | Path, *, observing: bool = False, audit: AuditSettings | None = None
    ) -> "State":
        """Make the state if it is new. Refuse a log that no longer extends its last checkpoint."""
        with failing("opened"):
            log = open_log(place)
            log.marks = {"mode": "observe"} if observing else {}
            for warning in log.store.warnings:
                warn(warning)
            try:
                return cls(log, audit or AuditSettings())
            except BaseException:
                log.close()
                raise

    @staticmethod
    def exists(place: Place | Path) -> bool:
        with failing("opened"):
            return Place.of(place).exists()

    @property
    def store(self) -> Store:
        return self._log.store

    @property
    def refused_writes(self) -> int:
        return self._writer.refusals

    def is_running(self, call: str) -> bool:
        with failing("read"):
            return self._running.includes(call)

    def close(self) -> None:
        """Finish writing, and sign. A checkpoint that fails loses nothing, so it only warns."""
        self._writer.close()
        self._running.release_all()
        self._log.close()
        self._publisher.close()

    async def aclose(self) -> None:
        try:
            self._writer.close()
            await self._publisher.drain()
        finally:
            self.close()

    async def record_policy(
        self,
        digest: str,
        files: Mapping[str, str],
        options: Mapping[str, object] | None = None,
        engine: str = "embedded",
        revision: str | None = None,
    ) -> None:
        """A set's files are stored once. A central OPA's are not known."""
        fields = {"policy": label(digest), "engine": engine}
        fields |= {"revision": label(revision)} if revision else {}

        def write(appender: Appender) -> None:
            known = query.latest(appender.transaction, "sources = ?", label(digest))
            sources = {"files": files, "options": options} if files and not known else None
            appender.append("policy", fields, sources)

        await self.write(write)

    async def record_event(
        self, name: str, caller: Caller | None, workspace: Path, payload: JsonObject
    ) -> None:
        fields, names = entries.named({"event": name, **entries.caller_names(caller, workspace)})
        is_recurring = name == "tools_offered"
        data = await without_cancelling(entries.part, payload) if is_recurring else payload
        await self.write(lambda log: log.append("event", fields, {**names, "data": data}))

    async def earlier(self, call: ToolCall) -> Earlier | None:
        """The call with this principal, session and call id, if one has started."""
        return await self.read(self._earlier, call)

    def _earlier(self, call: ToolCall) -> Earlier | None:
        with self.reading() as transaction:
            started = entries.start_of(transaction, call)
        if started is None:
            return None
        # Asked before the outcome is looked for, or a call that ends just now would seem lost.
        running = self.is_running(started["id"])
        with self.reading() as transaction:
            return entries.earlier(transaction, self.fingerprints, call, started, running)

    def tally(self, caller: Caller) -> Tally:
        with self.reading() as transaction:
            return self.tallies.of(transaction, key_of(caller))

    async def wait_for_answer(
        self, approval_id: str, timeout: float, *, unwatched: bool = True
    ) -> bool:
        """Whether the approval is answered or ended, by any process, before time runs out.

        Unless `unwatched`, the wait also ends when nobody is watching.
        """

        def look(transaction: Transaction) -> tuple[approvals.Approval | None, bool]:
            approval = approvals.find(transaction, approval_id)
            return approval, unwatched or presence.anyone(transaction)

        deadline = time.monotonic() + timeout
        while True:
            async with self._polling:  # however many calls wait, they take one reader
                approval, hopeful = await self.query(look)
            if approval is None or approval.status == "expired":
                return False
            left = deadline - time.monotonic()
            if (is_settled := approval.status != "pending") or left <= 0 or not hopeful:
                return is_settled
            await asyncio.sleep(min(_POLL_SECONDS, left))

    async def answer(
        self,
        approval_id: str,
        approve: bool,
        reviewer: Reviewer,
        reason: str | None,
        scope: Scope = "once",
    ) -> JsonObject:
        """Answer an approval and describe it. `UsageError` unless it was pending."""
        answered = await self.write(
            lambda log: approvals.answer(log, approval_id, approve, reviewer, reason, scope)
        )
        return await self.query(approvals.describe, answered)

    async def withdraw(
        self, approval_id: str, reviewer: Reviewer, reason: str | None
    ) -> JsonObject:
        ended = await self.write(lambda log: approvals.withdraw(log, approval_id, reviewer, reason))
        return await self.query(approvals.describe, ended)

    def approval(self, approval_id: str) -> JsonObject | None:
        with self.reading() as transaction:
            found = approvals.find(transaction, approval_id)
            return approvals.describe(transaction, found) if found else None

    def approvals(self, status: str = "pending", *, everything: bool = False) -> list[JsonObject]:
        """Those that are pending, or else approved and still usable, or all. Oldest first."""
        with failing("read"):
            return list(approvals.listing(self._log.store, everything=everything, status=status))

    def calls(
        self, after: int, selection: Selection, before: int | None, newest_first: bool
    ) -> Iterator[Record]:
        store, is_running = self._log.store, self._running.includes
        with failing("read"):
            yield from query.calls(
                store, is_running, after, selection, before=before, newest_first=newest_first
            )

    def stories(self, call: str) -> list[Record]:
        with failing("read"):
            return list(query.stories(self._log.store, call, self._running.includes))

    async def note_watcher(self, watcher: str) -> None:
        """Someone is looking at the approvals, so for some seconds calls wait for an answer."""
        await self.write(lambda log: presence.announce(log.transaction, watcher))

    @asynccontextmanager
    async def watching(self, watcher: str) -> AsyncIterator[None]:
        async def keep_noting() -> None:
            while True:
                await asyncio.sleep(presence.LASTS / 3)
                with suppress(GatewayError):
                    await self.note_watcher(watcher)

        await self.note_watcher(watcher)
        task = asyncio.create_task(keep_noting())
        try:
            yield
        finally:
            task.cancel()
            self._writer.submit(lambda log: presence.leave(log.transaction, watcher))

    def handed(self, caller: Caller, call_id: str) -> Admitted | None:
        """The admission of a call that its caller runs, whichever process gave it."""
        with self.reading() as transaction:
            started = entries.start_of(transaction, ToolCall(caller, call_id, "", {}))
            return handover.restored(transaction, caller, started) if started else None

    def started_otherwise(self, call: ToolCall) -> bool:
        """Whether a call with this id started with another tool or other unmasked arguments."""
        with self.reading() as transaction:
            started = entries.start_of(transaction, call)
        return started is not None and started["fingerprint"] != self.fingerprints.of_call(call)

    async def write(
        self,
        work: Callable[[Appender], T],
        then: Callable[[], None] | None = None,
        *,
        insists: bool = False,
    ) -> T:
        """Run `work` in a transaction, and return once that is durable. See `Writer.submit`."""
        with timed("log"):
            return await self._writer.submit(work, then, insists=insists)

    async def read(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """Call a function that reads the log, without making the event loop wait for a server."""
        if isinstance(self.store, SqliteStore):  # it mostly answers sooner than a thread wakes
            return await at_once_or_in_thread(function, *args)
        return await asyncio.get_running_loop().run_in_executor(self._readers, function, *args)

    async def query(self, function: Callable[[Transaction, *Args], T], *args: *Args) -> T:
        """As `read`, for a function that takes a transaction first."""

        def in_transaction() -> T:
            with self.reading() as transaction:
                return function(transaction, *args)

        return await self.read(in_transaction)

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with failing("read"), self._log.store.reading() as transaction:
            yield transaction


@contextmanager
def failing(verb: str) -> Iterator[None]:
    """Turn a failure of storage into a `GatewayError`."""
    try:
        yield
    except AuditError as error:
        raise GatewayError(f"the log cannot be {verb}: {error}") from error
