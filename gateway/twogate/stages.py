"""A call at each stage of its path: received, judged, admitted, finished.

The steps in `pipeline/steps.py` make these, and the packages below it read them. None is ever
changed: a step returns the next stage, or a copy of the same one that knows more.
"""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, TypeAlias

from msgspec import Struct, field, structs

from twogate.model import (
    NO_ACCESS,
    Access,
    Action,
    Blocked,
    Decision,
    JsonObject,
    Overwrites,
    Permission,
    Result,
    Rule,
    Ruling,
    Tool,
    ToolCall,
    Verdict,
)

HandlerVerdict: TypeAlias = Literal["pass", "note", "replaced", "ask", "deny", "failed"]


def new_id() -> str:
    """The gateway's own id for a call. It begins with the time, so new ids index side by side."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"


class Handover(Struct, frozen=True):
    """How a call goes on when its caller, not Twogate, is the one to run it."""

    wrapped: bool
    """It can start only through Twogate's wrapper, which runs it in a sandbox."""
    prompted: bool
    """The caller must first ask its own user."""


class HandlerReport(Struct, frozen=True):
    """What one of the user's handlers said."""

    name: str
    verdict: HandlerVerdict
    words: str
    milliseconds: int = 0


@dataclass(frozen=True)
class Changes:
    """The files that changed in the workspace while a call ran."""

    count: int | None
    """How many changes were the call's. None if the snapshot after it failed."""
    by_call: tuple[JsonObject, ...] = ()
    by_others: tuple[JsonObject, ...] = ()
    uncertain: str | None = None
    """Why some of the changes may not be the call's."""


class Offer(Struct, frozen=True):
    """What a person is asked for if a blocked call, or the part that is left, is sent again."""

    access: Access
    changes: tuple[tuple[str, ...], ...] = ()
    """As `Outcome.unasked` has them."""
    keys: tuple[str, ...] = ()
    """Keyed digests of the whole call, and then of its actions that met a block."""
    sure_keys: tuple[str, ...] = ()
    """Those of them that would meet it again, whatever the agent has changed meanwhile."""
    parts: tuple[str, ...] = ()
    """Keyed digests of all that the call ran."""
    seq: int | None = None
    """The outcome that made it, once that is on record."""
    rules: tuple[Rule, ...] = ()
    """Those that ask about its requests. The approver reads them, and they say who may be one."""


class Received(Struct, frozen=True, kw_only=True):
    """A call that an entrance has handed to the gateway."""

    id: str = field(default_factory=new_id)
    call: ToolCall
    workspace: Path
    held: bool = False
    """It has waited for an approval, and is being decided again."""
    inherits_context: bool = False
    """Its `context` is the one that its session was last given."""


class Judged(Received, frozen=True, kw_only=True):
    """A call with its verdict, and with the profile that it would run under."""

    tool: Tool
    actions: tuple[Action, ...]
    verdict: Verdict
    policy_input: JsonObject
    """The policy's `input`, less its actions. Empty if the call was read back after an erasure."""
    profile: str
    enforced: bool
    agent_sandbox: str | None = None
    """The agent whose own sandbox runs it."""
    profile_grants: str = ""
    """All that the profile allows, as text, so that widening the profile voids approvals."""
    access: Access = NO_ACCESS
    """What is added to that profile for this call alone."""
    opened: Access = NO_ACCESS
    """What `twogate open` has added to it, for the project or for this command."""
    sealed: bool = False
    """As in `Profile`."""
    open_line: str | None = None
    """The `twogate open` that would make `access` last."""
    asking_for_access: tuple[Rule, ...] = ()
    """The rules that would not ask if it needed no more access."""
    offer: Offer | None = None
    """The offer of an earlier call that this one takes up."""
    unreachable: Blocked | None = None
    """What its sandbox would refuse, and no yes could open. Such a call is not started."""
    accepts: tuple[str, ...] = ()
    """The changes to what governs the agent that a yes to this call accepts, as their tokens."""
    command_args: frozenset[str] = frozenset()
    """The arguments that were parsed as shell commands."""
    may_change: bool = False
    """Whether it may change anything, rather than only read."""
    remembered: bool = False
    """Whether later calls' rules will see it in the session's history."""
    waivable: bool = False
    """`mode: observe` lets it start whatever the verdict."""
    rewritten: JsonObject | None = None
    """The arguments that an agent must use instead, so that its search leaves files out."""
    policy_decision: Decision | None = None
    """The decision before the handlers had their say, if any handler was asked."""
    handlers: tuple[HandlerReport, ...] = ()
    handover: Handover | None = None
    labels: tuple[str, ...] = ()
    """Those that its session gains as soon as it starts."""
    overwrites: Overwrites | None = None
    """The files that its approval is bound to."""
    diff: str | None = None
    """What an edit would change, for the person who is asked."""

    def with_ruling(self, ruling: Ruling) -> Self:
        """With a ruling that is not the policy's. It can only make the verdict stricter."""
        rulings = (*self.verdict.rulings, ruling)
        return structs.replace(self, verdict=replace(self.verdict, rulings=rulings))

    def with_asking(self, rules: Iterable[Rule]) -> Self:
        """With the rules that ask about a request which it will make."""
        if not (
            new := tuple(rule for rule in dict.fromkeys(rules) if rule not in self.verdict.rules)
        ):
            return self
        return self.with_ruling(Ruling(Action("call"), Decision.ASK, new))

    def with_access(self, access: Access) -> Self:
        return structs.replace(self, access=self.access | access)

    @property
    def all_access(self) -> Access:
        return self.opened | self.access

    @property
    def waived(self) -> bool:
        """Whether the verdict would stop the call, but `mode: observe` lets it run."""
        return self.waivable and self.verdict.decision is not Decision.ALLOW

    @property
    def is_denied(self) -> bool:
        return self.verdict.decision is Decision.DENY and not self.waivable

    @property
    def asks(self) -> bool:
        """Whether a person must say yes, to Twogate or at the agent's own prompt."""
        return self.verdict.decision is Decision.ASK and not self.waivable

    @property
    def is_prompted(self) -> bool:
        """Whether the agent's own prompt stands in for an approval."""
        return self.handover is not None and self.handover.prompted

    @property
    def is_wrapped(self) -> bool:
        """Whether the agent hands the command back to Twogate to be run in a sandbox."""
        return self.handover is not None and self.handover.wrapped

    @property
    def needs_approval(self) -> bool:
        return self.asks and not self.is_prompted


class Admitted(Judged, frozen=True, kw_only=True):
    """A call that the log shows as started. An outcome must follow, or it is `unresolved`."""

    permission: Permission


class Finished(Struct, frozen=True):
    """An admitted call that has ended, with all that its outcome's record will hold."""

    admitted: Admitted
    result: Result
    labels: tuple[str, ...] = ()
    """Those that its output earns for its session."""
    changes: Changes | None = None
    handlers: tuple[HandlerReport, ...] = ()
    files_left: Overwrites | None = None
    """The files as an approved call left them."""
    offer: Offer | None = None
