"""Decides again, compares the policy's part of each verdict with the recorded one, and reports."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from twogate.config.settings import Settings
from twogate.errors import ConfigError, GatewayError
from twogate.formats.text import shorten
from twogate.model import JsonObject, Verdict, strictest
from twogate.permission.gate import policy_verdict
from twogate.permission.policy.active import Policy
from twogate.permission.policy.live import load_policy
from twogate.permission.searches import rules_without_wording
from twogate.views.text import arguments_summary
from twogate.workbench.replay.policies import StoredPolicies
from twogate.workbench.replay.trails import MALFORMED, Entry, StoredDecision, Trail, Unchecked
from twogate_audit.read.selection import Selection

ERROR = "error"
"""Stands in place of a decision that could not be made."""
DEFAULT = "policy.default"
_RECENT_CALLS = 10_000
_NAMES = ("call_id", "id", "seq", "time", "session_id", "workspace", "principal", "tool")
Report = Callable[[JsonObject], None]
_Outcome = JsonObject | Unchecked | None
"""A difference, a reason why the decision cannot be checked, or None if it agrees."""
_EXAMPLES = 3
_MOST_GROUPS = 200
"""A limit is needed since a policy may put a call's own text in a rule's id, or in an error."""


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
            found = await _outcome(entry, candidate, policies)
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


async def _outcome(entry: Entry, candidate: Policy | None, policies: StoredPolicies) -> _Outcome:
    if entry.payload is None:
        return Unchecked.ERASED_INPUT if entry.erased else Unchecked.MISSING_INPUT
    try:
        stored = StoredDecision.read(entry.record, entry.payload)
    except MALFORMED:
        return _difference(entry, None, None, "the record holds no readable input and rulings")
    if stored.is_masked:
        return Unchecked.MASKED_INPUT
    if candidate:
        return await _compared(entry, stored, candidate, exactly=False)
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
    return [(one.decision, rules_without_wording(one)) for one in verdict.rulings]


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


class Groups:
    """Groups differences by rule, keeping a count and a few examples of each."""

    def __init__(self) -> None:
        self._sizes = Counter[str]()
        self._examples = defaultdict[str, list[str]](list)

    def add(self, difference: JsonObject) -> None:
        cause = difference["fault"] if difference["after"] == ERROR else None
        title = shorten(cause or ", ".join(difference["rules"]), 300)
        title += f": {difference['before']} -> {difference['after']}"
        if difference["fault"] and not cause:
            title += f", as {difference['fault']}"
        if title not in self._sizes and len(self._sizes) >= _MOST_GROUPS:
            title = "others"
        self._sizes[title] += 1
        if len(self._examples[title]) < _EXAMPLES:
            self._examples[title].append(_example(difference))

    def lines(self) -> Iterator[str]:
        """Yield each group with its examples, the largest first."""
        for title, size in self._sizes.most_common():
            yield f"{title} ({_decisions(size)})"
            yield from (f"  {example}" for example in self._examples[title])
            if size > _EXAMPLES:
                yield f"  and {size - _EXAMPLES:,} more"
            yield ""


def summary_lines(counts: Counts, *, recorded: bool) -> Iterator[str]:
    """Yield the closing lines of a replay's report."""
    checked = f"Checked {_decisions(counts.checked)}"
    if not counts.checked:
        found = counts.unchecked or counts.undecided
        yield "Nothing could be checked" + ("." if found else ": no recorded decision was found.")
    elif recorded and counts.differing:
        yield f"{checked}: {counts.differing:,} did NOT follow from the stored input and policy."
    elif recorded:
        yield f"{checked}: each follows from its stored input and policy."
    else:
        yield f"{checked}: {f'{counts.differing:,}' if counts.differing else 'none'} would change."
    for cause, count in counts.unchecked.most_common():
        yield f"Not checkable: {_decisions(count)}, as {cause}."
    if counts.undecided:
        yield f"Calls that ended with no verdict, and were left out: {counts.undecided:,}."


def _example(difference: JsonObject) -> str:
    what = arguments_summary(difference["arguments"] or {}, 100)
    others = "".join(
        f" [{', '.join(ruling['rules'])} said {ruling['decision']}]"
        for ruling in difference["other_rulings"][:_EXAMPLES]
    )
    call = f"{difference['call_id']}  {difference['tool']}"
    return f"{shorten(call, 100)}  {what}{others}"


def _decisions(count: int) -> str:
    return f"{count:,} decision{'' if count == 1 else 's'}"
