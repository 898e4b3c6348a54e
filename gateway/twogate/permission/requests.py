"""Decides what a running command asks Twogate to do for it, such as sending a credential."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from twogate.isolation.half_done import repeat_of
from twogate.model import Action, Decision, Rule, Ruling, Verdict
from twogate.permission.policy.active import Policy
from twogate.permission.policy.query import time_fact
from twogate.stages import Admitted

_APPROVED = Rule("approved", "A person approved this with the command.")
_REPEATED = Rule("repeated-request", "A command that was stopped half way has sent this already.")
_UNREADABLE = Rule("unreadable-request", "No rule can tell what this request would do.")


async def request_verdict(
    policy: Policy, admitted: Admitted, actions: Sequence[Action], unruled: Decision
) -> Verdict:
    """Return the policy's verdict, less the questions that the call's approver has answered.

    Where no rule decides, `unruled` is `allow`, or `ask` to leave it to `policy.default`.
    """
    facts = admitted.policy_input | {"time": time_fact(datetime.now(UTC))}
    ruled = await policy.decide(facts, actions, admitted.command_args)

    def settled(ruling: Ruling) -> Ruling:
        if (rule := _needs_a_person(ruling.action)) and ruling.decision is not Decision.DENY:
            asking = ruling.rules if ruling.decision is Decision.ASK else ()
            ruling = Ruling(ruling.action, Decision.ASK, (*asking, rule))
        if not ruling.rules and unruled is Decision.ALLOW:
            return replace(ruling, decision=unruled)
        if ruling.decision is Decision.ASK and _is_answered(ruling, admitted, unruled):
            return Ruling(ruling.action, Decision.ALLOW, (_APPROVED,))
        return ruling

    return replace(ruled, rulings=tuple(map(settled, ruled.rulings)))


def _needs_a_person(action: Action) -> Rule | None:
    if action.facts.get("repeats"):
        return _REPEATED
    return _UNREADABLE if action.facts.get("operation") == "unknown" else None


def _had_its_approver(ruling: Ruling, admitted: Admitted) -> bool:
    """A yes from just anyone does not answer a rule that says who may give it."""
    needed = admitted.verdict.who_may_approve
    return all(
        rule.approvers in (None, *needed.get("approvers", ()))
        and (rule.self_approval is not False or "self_approval" in needed)
        for rule in ruling.rules
    )


def _is_answered(ruling: Ruling, admitted: Admitted, unruled: Decision) -> bool:
    summary = ruling.action.facts["summary"]
    if summary in admitted.access.requests or repeat_of(summary) in admitted.access.requests:
        return _had_its_approver(ruling, admitted)
    # A rule that asks about every action has had its yes, and would now ask about each download.
    has_asked = admitted.asks and set(ruling.rules) <= set(admitted.verdict.rules)
    return has_asked and unruled is Decision.ALLOW
