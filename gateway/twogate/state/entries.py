"""A call as the log holds it: names and numbers in the record, free text in the payload."""

import hmac
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from twogate.masking import masked_text
from twogate.model import (
    Blocked,
    Caller,
    Decision,
    Isolation,
    JsonObject,
    Permission,
    Result,
    Retry,
    Rule,
    Status,
    ToolCall,
    Verdict,
)
from twogate.state import key_values
from twogate.state.values import Attempt
from twogate_audit import large_json
from twogate_audit.errors import IntegrityError
from twogate_audit.event_loop import before_slow_step
from twogate_audit.log import parts
from twogate_audit.log.log import Log
from twogate_audit.log.records import Record, label, plain
from twogate_audit.stores.store import Transaction

T = TypeVar("T", Result, Permission, Isolation, Rule, Blocked)
Entry = tuple[JsonObject, JsonObject]
"""A record's fields, and its payload."""
Encode = Callable[[object], object]

_SORTED = json.JSONEncoder(separators=(",", ":"), sort_keys=True, default=plain)


def sorted_if_large(value: object) -> object:
    """The value, or for `Fingerprints.of` the same as JSON with sorted keys."""
    if not large_json.exceeds(value):
        return value
    return parts.Encoded(large_json.dumps(value, _SORTED).encode())


class Fingerprints:
    """Digests that tell equal values apart from others, and tell nothing without the key."""

    def __init__(self, log: Log) -> None:
        file = log.folder.fingerprint_key
        with log.store.writing() as transaction:
            text = log.folder.read(file)
            # With a new key, no repeated call would be recognised as the same.
            known = key_values.get(transaction, "key", "fingerprint")
            is_used = known or transaction.first("SELECT 1 FROM records WHERE id IS NOT NULL")
            if text is None and not is_used:
                log.folder.write(file, text := secrets.token_hex(32))
            self._key = (text or "").strip().encode()
            if len(self._key) != 64:
                raise IntegrityError(f"{file} is missing or damaged{log.folder.key_advice}")
            if known and known != self.of(None):
                raise IntegrityError(f"{file} is not this log's{log.folder.key_advice}")
            if log.folder.server and not known:
                key_values.put(transaction, "key", "fingerprint", self.of(None))

    def of(self, value: object) -> str:
        """Any `Encoded` in the value must have its keys sorted."""
        large_json.before_walking(value)
        around, encoded, _ = parts.spliced(value, sort_keys=True)
        if not encoded:
            return hmac.digest(self._key, around[0], "sha256").hex()
        digest = hmac.new(self._key, digestmod="sha256")
        for piece in parts.interleaved(around, [one.text for one in encoded]):
            if len(piece) > large_json.LARGE:
                before_slow_step()
            digest.update(piece)
        return digest.hexdigest()

    def of_call(self, call: ToolCall, encode: Encode = sorted_if_large) -> str:
        # Calls that could not be read have no arguments to tell them apart.
        return self.of([call.tool, encode(call.malformed or call.arguments)])

    def of_attempt(self, attempt: Attempt, encode: Encode = sorted_if_large) -> JsonObject:
        return {
            "fingerprint": self.of_call(attempt.call, encode),
            "repeat_key": self._of_repeat(attempt, encode),
        }

    def _of_repeat(self, attempt: Attempt, encode: Encode) -> str:
        """Equal for calls that would fail alike: the same work, decision and profile."""
        call, verdict = attempt.call, attempt.verdict
        work = call.sent_digest or call.malformed or call.arguments
        if attempt.handover and attempt.command_args:  # a model words it anew each time
            work = {key: value for key, value in call.arguments.items() if key != "description"}
        profile = (attempt.binding or {}).get("profile")
        return self.of([call.tool, encode(work), verdict and verdict.decision, profile])


def named(names: Mapping[str, str]) -> Entry:
    """Names that are too long or odd for a record go in the payload, and leave a digest."""
    labels = {key: label(name) for key, name in names.items()}
    odd = {key: name for key, name in names.items() if labels[key] != name}
    return labels, {"names": odd} if odd else {}


def is_erased(transaction: Transaction, record: Record) -> bool:
    """For the records of a call, which all have a payload until it is erased."""
    return not transaction.first("SELECT 1 FROM payloads WHERE seq = ?", record["seq"])


def caller_names(caller: Caller | None, workspace: Path) -> dict[str, str]:
    names = {"workspace": str(workspace)}
    if caller:
        names |= {
            "principal": caller.principal.id,
            "session_id": caller.session_id,
            "agent": caller.agent,
        }
    return names


def of_call(attempt: Attempt) -> Entry:
    call, verdict = attempt.call, attempt.verdict
    names = caller_names(call.caller, attempt.workspace)
    # The name of a tool that does not exist is whatever the model wrote.
    tool = call.tool if verdict else masked_text(call.tool)
    record, payload = named({**names, "call_id": call.call_id, "tool": tool})
    return {**record, "id": attempt.id, "decision": verdict and verdict.decision}, payload


def decision(attempt: Attempt, fingerprints: Fingerprints, result: Result | None = None) -> Entry:
    """The decision on a call: with the result that ended it, or with none if it starts."""
    call, verdict = attempt.call, attempt.verdict
    record, payload = of_call(attempt)
    record |= {
        "started": result is None,
        **({} if "fingerprint" in attempt.marks else fingerprints.of_attempt(attempt)),
        "profile": attempt.profile and label(attempt.profile),
        "enforced": attempt.enforced,
        **attempt.marks,
    }
    given: JsonObject = {
        "turn": call.turn,
        "tokens": call.tokens,
        "context": bool(call.context) or None,
    }
    given["subagent"] = label(call.subagent) if call.subagent else None
    record |= {key: value for key, value in given.items() if value is not None}
    payload |= {
        "arguments": call.arguments,
        "context": call.context,
        "malformed": call.malformed,
        "policy_input": attempt.policy_input,
        **attempt.details,
    }
    if verdict:
        record |= {
            "by": verdict.by,
            "policy": label(verdict.policy_digest),
            "rules": list(dict.fromkeys(label(rule.id) for rule in verdict.rules)),
        }
        record |= {"revision": label(verdict.revision)} if verdict.revision else {}
        payload["command_args"] = sorted(attempt.command_args)
        payload["rulings"] = attempt.details.get("rulings") or rulings(verdict)
        if verdict.policy_rulings not in ((), verdict.rulings):
            payload["policy_rulings"] = [
                {"decision": ruling.decision, "rules": [rule.to_json() for rule in ruling.rules]}
                for ruling in verdict.policy_rulings
            ]
    if (handover := attempt.handover) and result is None:
        record |= {"handed": True, "wrapped": handover.wrapped}
        record |= {"by": "agent"} if handover.prompted else {}
    if result:
        record["status"] = result.status
        record |= {"masked": True} if result.masked else {}
        payload["result"] = stored(result)
    return record, payload


def rulings(verdict: Verdict) -> list[JsonObject]:
    return [
        {
            "action": ruling.action.to_json(),
            "decision": ruling.decision,
            "rules": [rule.to_json() for rule in ruling.rules],
            **({"handler": ruling.handler} if ruling.handler else {}),
        }
        for ruling in verdict.rulings
    ]


def outcome(attempt: Attempt, result: Result) -> Entry:
    record, payload = of_call(attempt)
    isolation, code = result.isolation, result.exit_code
    record |= {
        "status": result.status,
        "ran": result.ran,
        "exit_code": code if code is None or abs(code) < 2**53 else None,
        "profile": isolation.profile and label(isolation.profile),
        "enforced": isolation.enforced,
        "observed": isolation.observed,
        "blocked": sorted({block.resource for block in isolation.blocked}),
        **attempt.marks,
    }
    if result.status is Status.PERMISSION_DENIED:
        record["by"] = result.permission.by
    if result.masked:
        record["masked"] = True
    if result.permission.approval_id:
        record["approval_id"] = result.permission.approval_id
    return record, payload | {"result": stored(result), **attempt.details}


def stored(result: Result) -> JsonObject:
    return {
        **vars(result),
        "permission": result.permission.to_json(),
        "isolation": result.isolation.to_json(),
    }


def restored(held: JsonObject) -> Result:
    permission, isolation = held["permission"], held["isolation"]
    return _build(
        Result,
        held,
        status=Status(held["status"]),
        retry=Retry(held["retry"]),
        content=tuple(held["content"]),
        permission=_build(
            Permission,
            permission,
            decision=permission["decision"] and Decision(permission["decision"]),
            rules=tuple(_build(Rule, rule) for rule in permission["rules"]),
        ),
        isolation=_build(
            Isolation,
            isolation,
            blocked=tuple(_build(Blocked, block) for block in isolation["blocked"]),
        ),
    )


def _build(kind: type[T], held: JsonObject, **typed: Any) -> T:
    """Fields that another release stored, and that this one does not know, are left out."""
    known = {field.name: held[field.name] for field in fields(kind) if field.name in held}
    return kind(**(known | typed))
