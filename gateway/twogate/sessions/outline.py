"""A session in outline, so that any part of a long one can be read without the rest."""

import threading
import time
from array import array
from collections import Counter, deque
from collections.abc import Callable

from twogate.model import Status
from twogate.sessions.account import CHECKED, GATES
from twogate.sessions.history import Reading
from twogate.state.tallies import Tally
from twogate_audit.log.record_types import from_fields
from twogate_audit.log.records import Record
from twogate_audit.read import query

_STEP, _PAUSE = 250, 0.0005
_LATEST = 5
_LATEST_WRITERS = 100


class Outline:
    """Holds numbers and gateway ids, and no payload, so an erasure leaves nothing behind here."""

    def __init__(self, key: str) -> None:
        self.key, self.lock, self.tally = key, threading.Lock(), Tally()
        self.began = self.last_active = ""
        self.agent: str | None = None
        self.starts = array("q")
        """The `seq` at which each call begins."""
        self.denied: Counter[str] = Counter()
        self.latest_denials = {gate: deque[str](maxlen=_LATEST) for gate in GATES.values()}
        self.writers, self.latest_writers = 0, deque[str](maxlen=_LATEST_WRITERS)
        self.latest_undos = deque[Record](maxlen=_LATEST)
        self.latest_check: Record | None = None
        self.undos = 0
        self.unanswered: dict[str, str] = {}
        """When each request for approval expires."""
        self.unresolved: dict[str, None] = {}
        self.running: dict[str, None] = {}
        self._waiting: set[str] = set()
        """Calls that have not started, and may yet."""

    def catch_up(self, reading: Reading, is_running: Callable[[str], bool]) -> None:
        self._read(reading)
        # Asked before the last look at the log, or a call that ends just now would seem lost.
        gone = [call for call in self.running if not is_running(call)]
        self._read(reading)
        for call in filter(self.running.__contains__, gone):
            self.unresolved[call] = self.running.pop(call)

    def _read(self, reading: Reading) -> None:
        newer = f"session = ? AND seq > ? ORDER BY seq LIMIT {_STEP}"
        while True:
            with reading() as transaction:
                records = query.select(transaction, newer, self.key, self.tally.seq)
            for record in records:
                self._add(record)
            if len(records) < _STEP:
                return
            time.sleep(_PAUSE)  # calls use the same reader, whose lock is not fair

    def _add(self, record: Record) -> None:
        self.tally.add(from_fields(record["seq"], record))
        self.began, self.last_active = self.began or record["time"], record["time"]
        self.agent = self.agent or record.get("agent")
        if record.get("approval") == "requested":
            self.unanswered[record["approval_id"]] = record["expires"]
        elif record.get("approval") in ("approved", "denied", "withdrawn", "superseded"):
            self.unanswered.pop(record["approval_id"], None)
        if record["type"] in ("decision", "outcome"):
            self._step(record["id"], record)
        elif record.get("event") == "launched" and record["id"] in self._waiting:
            self._waiting.remove(record["id"])
            self.running[record["id"]] = None
        elif record.get("event") == "undone":
            self.undos += 1
            self.latest_undos.append(record)
        elif record.get("event") == CHECKED:
            self.latest_check = record

    def _step(self, call: str, record: Record) -> None:
        is_known = call in self._waiting or call in self.running or call in self.unresolved
        if record["type"] == "decision" and not is_known:
            self.starts.append(record["seq"])
        self._waiting.discard(call)
        self.running.pop(call, None)
        self.unresolved.pop(call, None)
        status = record.get("status")
        if status == Status.APPROVAL_PENDING or (status is None and record.get("wrapped")):
            self._waiting.add(call)
        elif status is None:
            self.running[call] = None
        elif status == Status.UNRESOLVED:
            self.unresolved[call] = None
        elif gate := GATES.get(status):
            self.denied[gate] += 1
            self.latest_denials[gate].append(call)
        if record.get("changed"):
            self.writers += 1
            self.latest_writers.append(call)
