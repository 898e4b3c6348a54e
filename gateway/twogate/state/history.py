"""All of a session's records and calls, with their payloads read on demand."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import msgspec

from twogate.model import Caller, JsonObject
from twogate.state import entries
from twogate.state.state import State
from twogate.state.tallies import key_of
from twogate_audit.log.log import Appender
from twogate_audit.log.record_types import EventRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.calls import Call, IsRunning, calls_from
from twogate_audit.read.payloads import payload_of
from twogate_audit.stores.store import Transaction

COMPLETION_CHECKED, UNDONE = "completion_checked", "undone"


class Payloads:
    """Reads each payload once, while its transaction is open. An erased one reads as empty."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._by_seq: dict[int, JsonObject] = {}

    def _of(self, record: Record) -> JsonObject:
        if record.seq not in self._by_seq:
            self._by_seq[record.seq] = payload_of(self._transaction, record) or {}
        return self._by_seq[record.seq]

    def request(self, call: Call) -> JsonObject:
        """Return the payload that holds the call's arguments and rulings."""
        return self._of(call.last_decision)

    def ending(self, call: Call) -> JsonObject:
        """Return the payload that holds the call's result, if it has one."""
        return self._of(call.latest)

    def actions(self, call: Call) -> list[JsonObject]:
        return [ruling["action"] for ruling in self.request(call).get("rulings", ())]

    def commands(self, call: Call) -> list[str]:
        """Return the arguments that are shell commands."""
        request = self.request(call)
        given = (request["arguments"].get(key) for key in request.get("command_args", ()))
        return [command for command in given if isinstance(command, str)]

    def changes(self, call: Call) -> list[JsonObject]:
        """Return the changes to files that the call's outcome names."""
        return list(self.ending(call).get("changes", ())) if call.outcome else []

    def data(self, event: EventRecord) -> JsonObject:
        """Return what an event says beyond its record."""
        return dict(self._of(event).get("data", {}))


class History(msgspec.Struct, frozen=True):
    """A session's records and calls, oldest first."""

    transaction: Transaction
    records: list[Record]
    calls: list[Call]
    payloads: Payloads

    def events(self, name: str) -> list[EventRecord]:
        return [one for one in self.records if isinstance(one, EventRecord) and one.event == name]


@contextmanager
def read_history(
    reading: Callable[[], AbstractContextManager[Transaction]], key: str, is_running: IsRunning
) -> Iterator[History]:
    """Read the session with this key. Its payloads can be read until the context ends."""
    with reading() as transaction:
        records = lookup.records_of_session(transaction, key)
        open_calls = [c.id for c in calls_from(transaction, records, lambda _: True) if c.is_open]
    # Asked before the last look at the log, or a call that ends just now would seem lost.
    gone = {call for call in open_calls if not is_running(call)}
    with reading() as transaction:
        records += lookup.records_of_session(transaction, key, records[-1].seq if records else -1)
        calls = calls_from(transaction, records, lambda call: call not in gone)
        yield History(transaction, records, calls, Payloads(transaction))


def completion_checks(transaction: Transaction, caller: Caller) -> list[EventRecord]:
    """Return the session's completion checks, oldest first."""
    return lookup.events_of_session(transaction, key_of(caller), COMPLETION_CHECKED)


async def record_completion_check(
    state: State,
    caller: Caller,
    workspace: Path,
    seen: int,
    objections: list[JsonObject],
    told: set[str],
    *,
    tells: bool,
) -> bool:
    """Record a check, unless the session has had another since the number that were `seen`."""
    fields, payload = entries.event(COMPLETION_CHECKED, caller, workspace)
    fields |= {"holds": not objections, "tells": tells, "told": sorted(told)}

    def write(log: Appender) -> bool:
        if is_next := len(completion_checks(log.transaction, caller)) == seen:
            log.append("event", fields, {**payload, "data": {"objections": objections}})
        return is_next

    return await state.write(write)
