"""The call behind a sandboxed command, for the parts of Twogate that act on its behalf."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import msgspec

from twogate.model import NO_ACCESS, Access, Action, Decision, Rule, Verdict
from twogate.stages import Admitted


class Refusal(msgspec.Struct, frozen=True):
    """Why a running command's request may not go on."""

    reason: str
    lifted_by: Access
    """Empty if a rule denies it, so that no person may be asked."""


@dataclass(frozen=True)
class RunningCall:
    """An admitted call, with the way to its policy and its log."""

    admitted: Admitted
    judge: Callable[[Sequence[Action], Decision], Awaitable[Verdict]]
    half_done: Collection[str] = ()
    """The digests of the writes that the session's stopped commands had made."""
    sent: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The summaries of the writes that this one has made, by their digests."""
    notes: list[str] = field(default_factory=list)
    """Why its requests were refused. Many programs do not show the reply that says so."""
    asking: list[Rule] = field(default_factory=list)
    """As in `Outcome`."""

    async def refusal_of(self, actions: Sequence[Action], unruled: Decision) -> Refusal | None:
        """Put a request to the policy, and record it. None means that it may go on.

        Each action needs a `summary`, which is what a person approves. `unruled` is the decision
        where no rule matches. This raises if the policy or the log fails.
        """
        verdict = await self.judge(actions, unruled)
        if verdict.decision is Decision.ALLOW or self.admitted.waivable:
            return None
        summaries = tuple(ruling.action.facts["summary"] for ruling in verdict.deciding)
        reasons = " ".join(f"Rule '{rule.id}': {rule.reason}" for rule in verdict.rules)
        lifted_by = Access(requests=summaries) if verdict.decision is Decision.ASK else NO_ACCESS
        if lifted_by:
            self.asking.extend(rule for rule in verdict.rules if rule not in self.asking)
        return Refusal(reasons or "No rule allows it, and only reads pass without one.", lifted_by)


running_call: ContextVar[RunningCall | None] = ContextVar("running_call", default=None)
"""A sandbox is lent before its call is admitted, so it learns of the call as the command starts."""


@contextlib.contextmanager
def running_as(call: RunningCall) -> Iterator[None]:
    token = running_call.set(call)
    try:
        yield
    finally:
        running_call.reset(token)
