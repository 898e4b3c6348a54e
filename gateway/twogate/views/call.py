"""A call's story in words, for `audit show` and the call's page in the console."""

from collections.abc import Iterator
from typing import TypeAlias

import msgspec

from twogate.model import JsonObject
from twogate.views.access import access_phrases
from twogate.views.text import readable_json
from twogate_audit.log.record_types import ApprovalRecord, DecisionRecord, OutcomeRecord, Record
from twogate_audit.read.approvals import seconds_waited
from twogate_audit.read.stories import Entry, Story

_Fields: TypeAlias = Iterator[tuple[str, str]]

_KNOWN_BY = {
    "os-uid": "their account on the gateway's machine",
    "os-user": "their account on the gateway's machine",
    "token": "a token of the gateway",
    "oidc": "an identity provider",
    "agent-prompt": "nothing: whoever sat at the agent",
}
"""What vouches for an approver, by the first word of a record's `authenticated`."""


class Review(msgspec.Struct, frozen=True):
    """A person's approval, denial or withdrawal, in words."""

    entry: Entry
    approver: str
    by_caller: str
    """A remark to follow the name if the approver also made the call, and otherwise empty."""
    known_by: str | None
    took: str | None
    scope: str | None
    """None if it is for one run."""


def review_of(entry: Entry) -> Review | None:
    """Return the review that an entry records, if it records one."""
    if not isinstance(record := entry.record, ApprovalRecord):
        return None
    return Review(
        entry,
        (entry.payload or {}).get("names", {}).get("approver", record.approver),
        ", who also made the call" if record.approver == record.principal else "",
        _KNOWN_BY.get(record.authenticated.partition(":")[0]),
        entry.asked and _waiting_time(seconds_waited(entry.asked, record.time)),
        "each same call in the rest of the session" if record.scope == "session" else None,
    )


def _waiting_time(seconds: float) -> str:
    if seconds < 0:
        return "an unknown time, as the clock was set back"
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, rest = divmod(round(seconds), 3600)
    return (f"{hours} h " if hours else "") + f"{rest // 60} min {rest % 60} s"


def entry_of(story: Story, record: Record) -> Entry:
    """Return the entry that has this record's payload."""
    return next(entry for entry in story.entries if entry.record.seq == record.seq)


def latest_entry(story: Story) -> Entry:
    """Return the entry whose payload holds the call's result, if it has one."""
    return entry_of(story, story.call.latest)


def judged_entry(story: Story) -> Entry:
    """Return the last decision that has a verdict, or else the last decision.

    A call that waited is judged again, and may then fail before it gets a second verdict.
    """
    own = reversed(story.call.records)
    judged = (one for one in own if isinstance(one, DecisionRecord) and one.decision)
    return entry_of(story, next(judged, story.call.last_decision))


def policy_rulings(entry: Entry) -> list[JsonObject]:
    """Return the policy's ruling on each action, without those of handlers."""
    return [one for one in (entry.payload or {}).get("rulings", ()) if "handler" not in one]


def why_no_payload(entry: Entry) -> str:
    if entry.erased_by is not None:
        return f"erased by record {entry.erased_by}"
    if entry.missing:
        return "missing, and no record erased it; run `twogate audit verify`"
    return "none was kept"


def confinement(profile: str | None, enforced: bool | None) -> str:
    """Return a profile's name, and whether a sandbox enforced it."""
    return f"{profile or 'none'} ({'enforced' if enforced else 'not enforced'})"


def entry_fields(entry: Entry) -> _Fields:
    """Yield all that a record and its payload tell, as names and values for `field_line`."""
    record = entry.record
    if record.behind:
        yield "clock", f"was set back: an earlier record is dated {record.behind}"
    if isinstance(record, DecisionRecord) and record.decision:
        yield from _decision_fields(record)
    for heard in getattr(record, "handlers", ()):
        yield "handler", f"{heard.name}: {heard.verdict} ({heard.ms:.0f} ms)"
    yield from _approval_fields(entry)
    if event := getattr(record, "event", None):
        yield "event", event
    if isinstance(record, DecisionRecord | OutcomeRecord):
        yield from _effect_fields(record)
    if record.masked:
        yield "masked", "secrets were masked in what this record keeps"
    if entry.payload is None:
        yield from (("blocked", resource) for resource in getattr(record, "blocked", ()))
        yield "payload", why_no_payload(entry)
    else:
        yield from _payload_fields(entry.payload, policy_rulings(entry))


def _decision_fields(record: DecisionRecord) -> _Fields:
    yield "decision", f"{record.decision}, by {record.by}"
    yield "rules", ", ".join(record.rules) or "none matched, so the default applied"
    if record.policy:
        yield "policy", record.policy
    if record.policy_decision:
        yield "policy said", record.policy_decision
    if record.revision:
        yield "revision", record.revision
    if record.mode != "enforce":
        yield "mode", record.mode


def _approval_fields(entry: Entry) -> _Fields:
    record = entry.record
    if isinstance(record, ApprovalRecord) and record.inferred:
        yield "approval", "inferred: the agent asked its user, and then went on"
    elif record.approval:
        yield "approval", f"{record.approval_id} {record.approval}"
    if isinstance(record, ApprovalRecord) and (review := review_of(entry)):
        how = f"{record.authenticated}, {record.channel}"
        yield "approver", f"{review.approver} ({how}){review.by_caller}"
        rest = {"known by": review.known_by, "took": review.took, "scope": review.scope}
        yield from ((name, text) for name, text in rest.items() if text)


def _effect_fields(record: DecisionRecord | OutcomeRecord) -> _Fields:
    if record.profile:
        yield "profile", confinement(record.profile, record.enforced)
    if isinstance(record, DecisionRecord) and record.agent_sandbox:
        yield "sandbox", f"that of {record.agent_sandbox}"
    if record.status:
        yield "status", record.status
    elif isinstance(record, DecisionRecord) and record.started:
        yield "status", "started"
    if isinstance(record, OutcomeRecord) and record.exit_code is not None:
        yield "exit code", str(record.exit_code)
    if isinstance(record, OutcomeRecord) and record.changed is not None:
        yield "changed", f"{record.changed:,} file{'s' * (record.changed != 1)}"
    if record.labels:
        yield "labels", ", ".join(record.labels)


def _payload_fields(payload: JsonObject, rulings: list[JsonObject]) -> _Fields:
    if "arguments" in payload:
        yield "arguments", readable_json(payload["arguments"])
    yield from (("access", phrase) for phrase in access_phrases(payload.get("access", {})))
    yield from (("opened", phrase) for phrase in access_phrases(payload.get("opened", {})))
    for name, words in payload.get("handlers", {}).items():
        yield from (("handler", f"{name} says: {line}") for line in words.splitlines())
    for ruling in rulings:
        yield "action", f"{ruling['decision']}: {readable_json(ruling['action'])}"
        yield from (("rule", f"{rule['id']}: {rule['reason']}") for rule in ruling["rules"])
    yield from ((key, payload[key]) for key in ("malformed", "reason") if payload.get(key))
    yield from (("file", f"{one['change']}: {one['path']}") for one in payload.get("changes", ()))
    if doubt := payload.get("changes_uncertain"):
        yield "files", f"uncertain: {doubt}"
    if result := payload.get("result"):
        for block in result["isolation"]["blocked"]:
            yield "blocked", f"{block['resource']} {block['target']} (by {block['by']})"
        yield "message", result["message"]
        for block in result["content"]:
            text = block.get("text")
            lines = text.splitlines() if isinstance(text, str) else [readable_json(block)]
            yield from (("output", line) for line in lines)
        if extras := result["upstream_extras"]:
            yield "server", readable_json(extras)
