"""A session's records, gathered by call. Payloads are read when asked for, and may be gone."""

from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

from twogate.model import JsonObject
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

Reading = Callable[[], AbstractContextManager[Transaction]]


@dataclass(eq=False)
class Call:
    transaction: Transaction
    first: Record
    decision: Record
    """The last one, since a call that waited for approval has several."""
    outcome: Record | None = None
    launched: bool = False
    alive: bool = True

    @property
    def status(self) -> str:
        if status := (self.outcome or self.decision).get("status"):
            return str(status)
        if self.decision.get("wrapped") and not self.launched:
            return "not_started"
        return "running" if self.alive else "unresolved"

    @property
    def may_have_run(self) -> bool:
        if self.outcome:
            return self.outcome["ran"] is not False
        return self.status in ("running", "unresolved")

    @property
    def is_lost(self) -> bool:
        """It is unresolved, and not merely because its agent kept the end from Twogate."""
        if self.status != "unresolved":
            return False
        if self.outcome:
            return not self.outcome["ran"]
        # No agent reports a no at its prompt, and Codex reports no tool that fails.
        is_silent = self.decision.get("by") == "agent" or self.decision["agent"] == "codex"
        return self.launched or not (self.decision.get("handed") and is_silent)

    @cached_property
    def names(self) -> dict[str, str]:
        return query.names(self.transaction, self.first)

    @cached_property
    def request(self) -> JsonObject:
        return query.payload(self.transaction, self.decision) or {}

    @cached_property
    def ending(self) -> JsonObject:
        """The payload that holds its result."""
        if self.outcome is None:
            return self.request
        return query.payload(self.transaction, self.outcome) or {}

    @property
    def actions(self) -> list[JsonObject]:
        return [ruling["action"] for ruling in self.request.get("rulings", ())]

    @property
    def commands(self) -> list[str]:
        given = (self.request["arguments"].get(key) for key in self.request.get("command_args", ()))
        return [command for command in given if isinstance(command, str)]

    @property
    def changes(self) -> list[JsonObject]:
        return list(self.ending.get("changes", ())) if self.outcome else []


@dataclass(frozen=True)
class History:
    transaction: Transaction
    records: list[Record]
    calls: list[Call]

    def events(self, name: str) -> list[Record]:
        return [record for record in self.records if record.get("event") == name]

    def data(self, event: Record) -> JsonObject:
        return dict((query.payload(self.transaction, event) or {}).get("data", {}))


@contextmanager
def history(reading: Reading, key: str, is_running: Callable[[str], bool]) -> Iterator[History]:
    with reading() as transaction:
        records = _records(transaction, key, -1)
        open_calls = [c for c in _calls(transaction, records, set()) if c.status == "running"]
    # Asked before the last look at the log, or a call that ends just now would seem lost.
    gone = {call.first["id"] for call in open_calls if not is_running(call.first["id"])}
    with reading() as transaction:
        records += _records(transaction, key, records[-1]["seq"] if records else -1)
        yield History(transaction, records, _calls(transaction, records, gone))


def one_call(transaction: Transaction, call: str, gone: Container[str]) -> Call:
    """By its gateway id. The calls that are `gone` were found not to be running."""
    return _calls(transaction, query.select(transaction, "id = ? ORDER BY seq", call), gone)[0]


def _records(transaction: Transaction, key: str, after: int) -> list[Record]:
    return query.select(transaction, "session = ? AND seq > ? ORDER BY seq", key, after)


def _calls(transaction: Transaction, records: list[Record], gone: Container[str]) -> list[Call]:
    calls: dict[str, Call] = {}
    for record in records:
        if (call := calls.get(record.get("id", ""))) is None:
            if record["type"] == "decision":
                alive = record["id"] not in gone
                calls[record["id"]] = Call(transaction, record, record, alive=alive)
        elif record["type"] == "decision":
            call.decision = record
        elif record["type"] == "outcome":
            call.outcome = record
        elif record.get("event") == "launched":
            call.launched = True
    return list(calls.values())
