"""An open log, with its one writer and its readers.

A method that writes returns only once its records are durable, and writes them even if the task
that awaits it is cancelled. A method that reads and is not `async` may wait for PostgreSQL, so
the event loop calls it through `read`. A failure of storage is a `GatewayError`, and is not
remembered.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from twogate.config.settings import AuditSettings, MaskSettings
from twogate.errors import GatewayError
from twogate.model import Caller, JsonObject, ToolCall
from twogate.stages import Admitted
from twogate.state import entries, key_values
from twogate.state.facts import Earlier
from twogate.state.fingerprints import Fingerprints
from twogate.state.known_secrets import open_log
from twogate.state.publisher import Publisher, warn
from twogate.state.sealing import Sealer
from twogate.state.tallies import Tallies, Tally, key_of
from twogate.state.writer import Writer
from twogate.telemetry.monitors import timed
from twogate.threads import at_once_or_in_thread, without_cancelling
from twogate_audit.errors import AuditError, on_failure
from twogate_audit.log.log import Appender, Log
from twogate_audit.log.place import Place
from twogate_audit.log.records import label
from twogate_audit.read import lookup
from twogate_audit.read.calls import Call
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.read.stories import Story, find_stories
from twogate_audit.stores.sqlite.store import SqliteStore
from twogate_audit.stores.store import MOST_READERS, Store, Transaction
from twogate_audit.summary.reader import Summary, SummaryReader

T = TypeVar("T")
Args = TypeVarTuple("Args")

_BALLAST_BYTES = 128 << 10


class State:
    """A gateway's open log. Only the modules of this package call `write`."""

    def __init__(self, log: Log, audit: AuditSettings, mask: MaskSettings | None = None) -> None:
        self._log = log
        self.fingerprints, self.tallies = Fingerprints(log), Tallies()
        self.sealer = Sealer((mask or MaskSettings()).log, self.fingerprints.key_for("sealing"))
        self._summaries = SummaryReader(log.store)
        self._publisher = Publisher(audit)
        self._writer = Writer(log, self._publisher.offer)
        # Threads of their own, so that a stuck database takes none from other work.
        self._readers = ThreadPoolExecutor(MOST_READERS, "twogate-read")
        self.polling = asyncio.Lock()
        """Calls that wait for approval hold this to poll, so that together they use one reader."""

    @classmethod
    def open(
        cls,
        place: Place | Path,
        *,
        observing: bool = False,
        audit: AuditSettings | None = None,
        mask: MaskSettings | None = None,
    ) -> "State":
        """Make the state if it is new. Refuse a log that no longer extends its last checkpoint."""
        with failing("opened"):
            log = open_log(place, mask.log if mask else None)
            log.marks = {"mode": "observe"} if observing else {}
            for warning in log.store.warnings:
                warn(warning)
            with on_failure(log.close):
                return cls(log, audit or AuditSettings(), mask)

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
            return self.store.running.includes(call)

    def close(self) -> None:
        """Finish writing, and sign. A checkpoint that fails loses nothing, so it only warns."""
        self._writer.close()
        self.store.running.release_all()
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
        """Record that a policy set was loaded. Its files, if known, are stored only once."""
        fields = {"policy": label(digest), "engine": engine}
        fields |= {"revision": label(revision)} if revision else {}

        def write(appender: Appender) -> None:
            known = lookup.policy_sources(appender.transaction, digest)
            sources = {"files": files, "options": options} if files and not known else None
            appender.append("policy", fields, sources)

        await self.write(write)

    async def record_event(
        self, name: str, caller: Caller | None, workspace: Path, payload: JsonObject
    ) -> None:
        fields, names = entries.event(name, caller, workspace)
        is_recurring = name in ("tools_offered", "instructions_offered")
        data = await without_cancelling(self.sealer.part, payload) if is_recurring else payload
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
        running = self.is_running(started.id)
        with self.reading() as transaction:
            return entries.earlier(
                transaction, self.fingerprints, self.sealer, call, started, running
            )

    def tally(self, caller: Caller) -> Tally:
        with self.reading() as transaction:
            return self.tallies.of(transaction, key_of(caller))

    def calls(
        self, after: int, selection: Selection, before: int | None, newest_first: bool
    ) -> Iterator[Call]:
        """Yield the selected calls whose `seq` lies between `after` and `before`."""
        with failing("read"):
            yield from list_calls(
                self.store, selection, after=after, before=before, newest_first=newest_first
            )

    def stories(self, call: str) -> list[Story]:
        """Return the story of the call with this gateway id, or else of each with this call id."""
        with failing("read"):
            return list(find_stories(self.store, call))

    @contextmanager
    def summary(self) -> Iterator[Summary]:
        """Open the summary of the whole log. It is not signed, so no decision may rest on it."""
        with failing("read"), self._summaries.snapshot() as summary:
            yield summary

    async def probe(self, ballast: bool = False) -> None:
        """Write without adding a record, to learn whether the log can be written.

        A small value is replaced where it stands, so only `ballast` shows that the disk has room.
        """
        value = secrets.token_urlsafe(_BALLAST_BYTES) if ballast else time.time()
        await self.write(lambda log: key_values.put(log.transaction, "probe", "ready", value))

    def handed(self, caller: Caller, call_id: str) -> Admitted | None:
        """The admission of a call that its caller runs, whichever process gave it."""
        with self.reading() as transaction:
            started = entries.start_of(transaction, ToolCall(caller, call_id, "", {}))
            return entries.admission(transaction, self.sealer, caller, started) if started else None

    def started_otherwise(self, call: ToolCall) -> bool:
        """Whether a call with this id started with another tool or other unmasked arguments."""
        with self.reading() as transaction:
            started = entries.start_of(transaction, call)
        return started is not None and started.fingerprint != self.fingerprints.of_call(call)

    async def write(
        self,
        work: Callable[[Appender], T],
        then: Callable[[], None] | None = None,
        *,
        retries: bool = False,
    ) -> T:
        """Run `work` in a transaction, and return once that is durable. See `Writer.submit`."""
        with timed("log"):
            return await self._writer.submit(work, then, retries=retries)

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
