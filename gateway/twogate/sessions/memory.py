"""Gathers what the rules are told of a call's session: its labels, history and context."""

import msgspec

from twogate.errors import GatewayError
from twogate.model import JsonObject, ToolCall
from twogate.state import State
from twogate.state.tallies import Remembered, Tally
from twogate_audit.log.record_types import Record
from twogate_audit.read import lookup
from twogate_audit.read.payloads import names_in
from twogate_audit.stores.store import Transaction


class Memory(msgspec.Struct, frozen=True):
    """A session as the rules see it when they judge one call."""

    tally: Tally
    facts: JsonObject
    """For the policy's input. Its `context` is the call's own, or else the session's last."""


def recall(state: State, call: ToolCall) -> Memory:
    """Read the session as it is now. Raises GatewayError if a part that rules need was erased."""
    tally, context, history = state.tally(call.caller), call.context, []
    context_at = None if context else tally.context_at
    if context_at is not None or tally.remembered:
        with state.reading() as transaction:
            history = [
                _earlier_call(state, transaction, each) for each in tally.remembered.values()
            ]
            if context_at is not None:
                context = _stored(state, transaction, context_at)[1]["context"]
    session = {"calls": tally.calls, "labels": sorted(tally.labels), "history": history}
    return Memory(tally, {"session": session, "context": context})


def _earlier_call(state: State, transaction: Transaction, call: Remembered) -> JsonObject:
    record, payload = _stored(state, transaction, call.seq)
    names = names_in(transaction, record)
    return {
        "call_id": names["call_id"],
        "tool": names["tool"],
        "args": payload["arguments"],
        "status": call.status or "running",
        "time": record.time,
    }


def _stored(state: State, transaction: Transaction, seq: int) -> tuple[Record, JsonObject]:
    record = lookup.record_at(transaction, seq)
    payload = state.sealer.payload_of(transaction, record)
    if payload is None:
        raise GatewayError(
            "what the rules must remember of this session was erased; start a new session"
        )
    return record, payload
