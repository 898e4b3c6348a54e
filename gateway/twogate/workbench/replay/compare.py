"""Decides again, and compares the policy's part of each verdict with the recorded one."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from twogate.config.settings import Settings
from twogate.errors import ConfigError, GatewayError
from twogate.model import JsonObject, Verdict, strictest
from twogate.permission.gate import policy_verdict
from twogate.permission.policy.active import Policy
from twogate.permission.policy.load import load_policy
from twogate.workbench.replay.policies import StoredPolicies
from twogate.workbench.replay.stored import MALFORMED, StoredDecision, Unchecked
from twogate.workbench.replay.trails import Entry, Trail
from twogate_audit.read.selection import Selection

ERROR = "error"
"""Stands in place of a decision that could not be made."""
DEFAULT = "policy.default"
_RECENT_CALLS = 10_000
_NAMES = ("call_id", "id", "seq", "time", "session_id", "workspace", "principal", "tool")
Report = Callable[[JsonObject], None]
_Outcome = JsonObject | Unchecked | None
"""A difference, a reason why the decision cannot be checked, or None if it agrees."""


@dataclass
class Counts:
    """How many decisions agreed, differed or could not be checked."""

    agreeing: int = 0
    differing: int = 0
    unchecked: Counter[Unchecked] = field(default_factory=Counter)
    undecided: int = 0
    """Calls that ended before the policy gave a verdict, such as those with invalid input."""

    @property
    def checked(self) -> int:
        return self.agreeing + self.differing


async def replay_trail(
    trail: Trail, selection: Selection, candidate: Policy | None, report: Report
) -> Counts:
    """Report each decision that the candidate would change.

    With no candidate, report each that does not follow from its own stored input and policy.
    """
    counts, entries = Counts(), trail.decisions(selection)
    async with aclosing(StoredPolicies(trail)) as policies:
        for entry in _without_repeats(entries) if candidate else entries:
            if entry.record.decision is None and not entry.record.started:
                counts.undecided += 1
                continue
            found: _Outcome | StoredDecision = _read(entry)
            if isinstance(found, StoredDecision) and candidate:
                found = await _compared(entry, found, candidate, exactly=False)
            elif isinstance(found, StoredDecision):
                found = await _checked(entry, found, policies)
            if isinstance(found, Unchecked):
                counts.unchecked[found] += 1
            elif found is None:
                counts.agreeing += 1
            else:
                counts.differing += 1
                report(found)
    return counts


async def candidate_policy(settings: Settings) -> Policy:
    """Load a candidate in the embedded engine, never in an OPA that gateways use."""
    return await load_policy(replace(settings.policy, opa=None), settings.limits)


def _without_repeats(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Skip the second record of a call that waited for an approval and then went on."""
    asked: dict[object, None] = {}
    for entry in entries:
        if (record := entry.record).approval is not None:
            key = record.id, record.policy, record.rules
            if key in asked:
                continue
            asked[key] = None
            if len(asked) > _RECENT_CALLS:
                del asked[next(iter(asked))]
        yield entry


def _read(entry: Entry) -> StoredDecision | JsonObject | Unchecked:
    """Return the stored decision, or a difference if it is unreadable, or why it is unchecked."""
    if entry.payload is None:
        return Unchecked.ERASED_INPUT if entry.erased else Unchecked.MISSING_INPUT
    try:
        stored = StoredDecision.read(entry.record, entry.payload)
    except MALFORMED:
        return _difference(entry, None, None, "the record holds no readable input and rulings")
    return Unchecked.MASKED_INPUT if stored.is_masked else stored


async def _checked(entry: Entry, stored: StoredDecision, policies: StoredPolicies) -> _Outcome:
    """Check a decision against its own stored policy."""
    is_central, digest = entry.record.revision is not None, stored.own.policy_digest
    policy = Unchecked.CENTRAL_POLICY if is_central else await policies.get(digest)
    if isinstance(policy, ConfigError):
        return _difference(entry, stored, None, f"the stored policy does not load: {policy}")
    if isinstance(policy, Unchecked):
        fault = stored.contradiction()
        return _difference(entry, stored, None, fault) if fault else policy
    difference = await _compared(entry, stored, policy, exactly=True)
    if difference and difference["after"] == ERROR:
        policies.note_failure(policy.digest)
    return difference


async def _compared(
    entry: Entry, stored: StoredDecision, policy: Policy, *, exactly: bool
) -> JsonObject | None:
    """Decide again. With `exactly` every ruling must agree, and otherwise only the decision."""
    facts, command_args = stored.payload["policy_input"], stored.payload["command_args"]
    try:
        after = await policy_verdict(policy, facts, stored.actions, command_args)
    except GatewayError as error:
        return _difference(entry, stored, None, str(error))
    if not exactly:
        changed = after.decision is not stored.own.decision
        return _difference(entry, stored, after, None) if changed else None
    if _rulings_without_wording(after) != _rulings_without_wording(stored.own):
        return _difference(entry, stored, after, "the stored policy rules otherwise")
    if fault := stored.contradiction():
        return _difference(entry, stored, after, fault) | {"before": entry.record.decision}
    return None


def _rulings_without_wording(verdict: Verdict) -> list[object]:
    """Leave out reasons and hints, which may be masked, and in which engines may differ."""
    return [
        (one.decision, {replace(rule, reason="", hint=None) for rule in one.rules})
        for one in verdict.rulings
    ]


def _difference(
    entry: Entry, stored: StoredDecision | None, after: Verdict | None, fault: str | None
) -> JsonObject:
    """Describe a difference, as `policy replay --json` prints it."""
    record = entry.record
    spelt_out = entry.payload.get("names") if isinstance(entry.payload, dict) else None
    names = spelt_out if isinstance(spelt_out, dict) else {}
    before = stored.own if stored else None
    explaining = _explaining_rulings(before, after)
    return {
        **{key: names.get(key, getattr(record, key)) for key in _NAMES},
        "before": before.decision if before else record.decision,
        "after": after.decision if after else ERROR,
        "before_rules": _rule_ids(before),
        "after_rules": _rule_ids(after),
        "rules": _rule_ids(explaining) if after else [],
        "actions": [one.action.to_json() for one in explaining.deciding] if explaining else [],
        "arguments": stored.payload.get("arguments") if stored else None,
        "recorded": record.decision,
        "other_rulings": [
            {"decision": ruling.decision, "rules": [rule.id for rule in ruling.rules]}
            for ruling in (stored.others if stored else ())
        ],
        "fault": fault,
    }


def _explaining_rulings(before: Verdict | None, after: Verdict | None) -> Verdict | None:
    """Return the rulings that changed, from the side whose rules explain the change."""
    if before is None or after is None:
        return before
    decision = strictest((before.decision, after.decision))
    strict, lenient = (after, before) if after.decision is decision else (before, after)
    moved = [at for at, ruling in enumerate(strict.rulings) if ruling.decision is decision]
    side = strict if strict.rules else lenient
    return Verdict(tuple(side.rulings[at] for at in moved), "")


def _rule_ids(verdict: Verdict | None) -> list[str]:
    if verdict is None:
        return []
    return list(dict.fromkeys(rule.id for rule in verdict.rules)) or [DEFAULT]
