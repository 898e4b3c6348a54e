"""Tool definitions as they were first seen, or last accepted."""

from collections.abc import Mapping

from twogate.errors import UsageError
from twogate.model import JsonObject
from twogate.state import entries, key_values
from twogate.state.state import State
from twogate_audit.log.log import Appender
from twogate_audit.stores.store import Transaction

_KIND = "pin"


def every(transaction: Transaction, scope: str) -> dict[str, JsonObject]:
    """Each pin has `scope`, `server`, `tool`, `pinned`, and `seen` if that differs."""
    pins = key_values.every(transaction, _KIND)
    return {key: pin for key, pin in pins.items() if pin["scope"] == scope}


def find(transaction: Transaction, key: str) -> JsonObject | None:
    pin: JsonObject | None = key_values.get(transaction, _KIND, key)
    return pin


async def note(state: State, definitions: Mapping[str, JsonObject]) -> None:
    """Pin what is new, and record what has changed. Each value is a pin without `pinned`.

    One account's pin starts from the pin whose key is its `common`, if there is one. Otherwise a
    server could shed its pins by asking for a sign-in.
    """

    def write(log: Appender) -> None:
        for key, current in definitions.items():
            pin, seen = find(log.transaction, key), current["seen"]
            first = pin or ("common" in current and find(log.transaction, current["common"]))
            pinned = first["pinned"] if first else seen
            now = {**current, "pinned": pinned, "seen": None if seen == pinned else seen}
            if now != pin:
                key_values.put(log.transaction, _KIND, key, now)
            if now["seen"] and (pin is None or pin["seen"] != seen):
                _record(log, "tool_changed", now)

    await state.write(write)


async def accept(state: State, key: str, shown: JsonObject, principal: str) -> None:
    """Pin the changed definition that a person was `shown`."""

    def write(log: Appender) -> None:
        pin = find(log.transaction, key)
        if pin is None or pin["seen"] != shown["seen"]:
            tool = shown["tool"]
            raise UsageError(f"{tool} has changed again since it was shown; look once more")
        key_values.put(log.transaction, _KIND, key, {**pin, "pinned": pin["seen"], "seen": None})
        _record(log, "tool_accepted", pin, principal=principal)

    await state.write(write)


def _record(log: Appender, event: str, pin: JsonObject, **names: str) -> None:
    fields, payload = entries.named({"event": event, "tool": pin["tool"], **names})
    log.append("event", fields, {**payload, "data": pin})
