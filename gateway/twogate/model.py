"""The values that travel the path of a call. Frozen, and free of I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, TypeAlias

JsonObject: TypeAlias = dict[str, Any]
ActionKind: TypeAlias = Literal[
    "exec", "read", "write", "connect", "opaque", "call", "access", "request", "push", "sign",
    "sql",
]  # fmt: skip
Decider: TypeAlias = Literal["policy", "default", "reviewer", "handler", "agent"]
Resource: TypeAlias = Literal["fs_read", "fs_write", "network", "limit", "process"]
Bearing: TypeAlias = Literal["cause", "suspect", "weak", "none"]
Circumstance: TypeAlias = Literal[
    "above",
    "absent",
    "attaching",
    "copied",
    "diverted",
    "entry",
    "filtered",
    "held",
    "holding",
    "installed",
    "new",
    "outside",
    "pattern",
    "secret",
    "tracked",
    "unasked",
    "wide",
]


class Decision(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


_BY_STRICTNESS = tuple(Decision)


def strictest(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=_BY_STRICTNESS.index)


class Status(StrEnum):
    OK = "ok"
    TOOL_ERROR = "tool_error"
    INVALID_INPUT = "invalid_input"
    PERMISSION_DENIED = "permission_denied"
    APPROVAL_PENDING = "approval_pending"
    SANDBOX_DENIED = "sandbox_denied"
    BUDGET_EXHAUSTED = "budget_exhausted"
    UNRESOLVED = "unresolved"
    GATEWAY_ERROR = "gateway_error"


class Retry(StrEnum):
    NEVER = "never"
    AFTER_CHANGE = "after_change"
    AFTER_APPROVAL = "after_approval"
    LATER = "later"


class Role(StrEnum):
    AGENT = "agent"
    APPROVER = "approver"
    AUDITOR = "auditor"


@dataclass(frozen=True)
class Principal:
    id: str
    groups: tuple[str, ...] = ()
    token_id: str | None = field(default=None, compare=False, repr=False)
    """The token of Twogate's own that it came with, which may be revoked while a call waits."""
    valid_until: float | None = field(default=None, compare=False, repr=False)
    """When the token that it came with expires, in seconds since 1970."""


@dataclass(frozen=True)
class Caller:
    """Who is calling. This comes from the host program, never from the model."""

    principal: Principal
    session_id: str
    agent: str = ""


@dataclass(frozen=True)
class ToolCall:
    caller: Caller
    call_id: str
    tool: str
    arguments: JsonObject
    turn: int | None = None
    context: JsonObject = field(default_factory=dict)
    malformed: str | None = None
    """Why the request could not be read. Such a call is still answered and recorded."""
    tokens: int | None = None
    """How many the session's model has used so far, by the caller's account."""
    subagent: str | None = None
    """Which of the agent's subagents made the call, by the agent's account."""
    sent_digest: str = field(default="", compare=False)
    """Tells malformed calls apart, since they have no arguments."""
    has_new_id: bool = field(default=False, compare=False)
    """Twogate has just made its id up, so it repeats no call."""


@dataclass(frozen=True)
class Tool:
    name: str
    """The name on offer, with its server's prefix."""
    definition: JsonObject
    """The MCP definition as its server gave it, under the server's own name for the tool."""
    server: str | None = None
    """None for a built-in tool."""
    account: str = field(default="", repr=False)
    """The key of the account that it was listed for, if people sign in to its server."""


@dataclass(frozen=True)
class Action:
    """One thing that a call would do."""

    kind: ActionKind
    facts: Mapping[str, Any] = field(default_factory=dict)
    only_adds: bool = field(default=False, compare=False, repr=False)
    """A write that keeps what the file holds, such as an append. No policy sees this."""
    by_shell: bool = field(default=False, compare=False, repr=False)
    """It is a redirect, and so the shell's doing and not a program's. Nor does one see this."""

    def to_json(self) -> JsonObject:
        return {"kind": self.kind, **self.facts}


@dataclass(frozen=True)
class Overwrites:
    """The present state of what a call would overwrite or remove."""

    files: tuple[str, ...]
    """For each file that exists, its path and a digest."""
    folders: str | None = None
    """One digest for all that lies in the folders."""
    by_file_tool: bool = False


@dataclass(frozen=True)
class Intent:
    """All that a call would do."""

    actions: tuple[Action, ...]
    command_args: frozenset[str] = frozenset()
    """The arguments that were parsed as commands, whose text `allow` must not see."""
    inert: bool = False
    """It has no effect outside the agent, so it is allowed unless a rule objects."""


@dataclass(frozen=True)
class Access:
    """Named things that a call may reach beyond its profile."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """As a profile's `network` lists them."""
    sockets: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()
    """By their names in the config."""
    registries: tuple[str, ...] = ()
    """The URLs of package registries to download from, with the user's tokens."""
    fetch: tuple[str, ...] = ()
    push: tuple[str, ...] = ()
    """Both hold the URLs of git's remotes."""
    requests: tuple[str, ...] = ()
    """What a running command may do though a rule asks about it, each by its action's `summary`."""
    unobserved: tuple[str, ...] = field(default=(), repr=False)
    """Holds `ptrace` if the observer is off for it. Stored approvals are bound to the `repr`."""

    def __bool__(self) -> bool:
        return self is not NO_ACCESS and any(vars(self).values())

    def __or__(self, other: "Access") -> "Access":
        return Access.of((*self.items(), *other.items()))

    def __sub__(self, other: "Access") -> "Access":
        theirs = set(other.items())
        return Access.of(item for item in self.items() if item not in theirs)

    @property
    def is_brokered(self) -> bool:
        """Whether it names something that Twogate does outside on a command's behalf."""
        return bool(self.credentials or self.registries or self.fetch or self.push)

    def items(self) -> Iterator[tuple[str, str]]:
        """Yield each thing with its key, such as ("read", "/opt/sdk")."""
        return ((key, thing) for key, things in vars(self).items() for thing in things)

    @classmethod
    def of(cls, items: Iterable[tuple[str, str]]) -> "Access":
        """The inverse of `items`, with each thing once."""
        grouped: dict[str, list[str]] = {}
        for key, thing in dict.fromkeys(items):
            grouped.setdefault(key, []).append(thing)
        return cls.from_json(grouped)

    def to_json(self) -> JsonObject:
        return {key: list(things) for key, things in vars(self).items() if things}

    @classmethod
    def from_json(cls, stored: Mapping[str, Iterable[str]]) -> "Access":
        return cls(**{key: tuple(things) for key, things in stored.items()})


NO_ACCESS = Access()
UNOBSERVED = Access(unobserved=("ptrace",))
EVERY_REGISTRY = "*"
"""Under `registries`, all that the user's package managers are set to."""


@dataclass(frozen=True)
class Rule:
    """A policy rule that matched."""

    id: str
    reason: str
    hint: str | None = None
    profile: str | None = None
    approvers: str | None = None
    """The group that the approver must be in."""
    self_approval: bool | None = None
    """False if the principal who made the call may not approve it."""
    access: Access = NO_ACCESS
    """What a yes adds to the call's profile, as the rule wrote it."""

    def to_json(self) -> JsonObject:
        shown = vars(self) | {"access": self.access.to_json() if self.access else None}
        return {key: value for key, value in shown.items() if value is not None}

    @classmethod
    def from_json(cls, stored: JsonObject) -> "Rule":
        access = Access.from_json(stored["access"]) if "access" in stored else NO_ACCESS
        given: JsonObject = stored | {"access": access}
        return cls(**given)


@dataclass(frozen=True)
class Ruling:
    """The decision on one action. With no rules, `policy.default` made it."""

    action: Action
    decision: Decision
    rules: tuple[Rule, ...] = ()
    handler: str | None = None
    """The handler that made it, if the policy did not. Such a ruling is about the whole call."""

    def to_json(self) -> JsonObject:
        """As a decision's payload holds it."""
        return {
            "action": self.action.to_json(),
            "decision": self.decision,
            "rules": [rule.to_json() for rule in self.rules],
            **({"handler": self.handler} if self.handler else {}),
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> "Ruling":
        facts = dict(stored["action"])
        action, rules = Action(facts.pop("kind"), facts), map(Rule.from_json, stored["rules"])
        return cls(action, Decision(stored["decision"]), tuple(rules), stored.get("handler"))


@dataclass(frozen=True)
class Verdict:
    """The policy's answer for a whole call: that of its strictest action."""

    rulings: tuple[Ruling, ...]
    policy_digest: str
    revision: str | None = None
    """That of the bundle, where a centrally managed OPA decided."""
    policy_rulings: tuple[Ruling, ...] = field(default=(), compare=False)
    """The policy's alone, one for each action. `rulings` may overrule these, and add to them."""

    @cached_property
    def decision(self) -> Decision:
        return strictest(ruling.decision for ruling in self.rulings)

    @cached_property
    def deciding(self) -> tuple[Ruling, ...]:
        decision = self.decision
        return tuple(ruling for ruling in self.rulings if ruling.decision is decision)

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(dict.fromkeys(rule for ruling in self.deciding for rule in ruling.rules))

    @property
    def who_may_approve(self) -> JsonObject:
        """Empty if any approver may."""
        groups = sorted({rule.approvers for rule in self.rules if rule.approvers is not None})
        apart = any(rule.self_approval is False for rule in self.rules)
        return ({"approvers": groups} if groups else {}) | (
            {"self_approval": False} if apart else {}
        )

    @cached_property
    def by(self) -> Decider:
        if not (own := [ruling for ruling in self.deciding if ruling.handler is None]):
            return "handler"
        return "policy" if any(ruling.rules for ruling in own) else "default"


@dataclass(frozen=True)
class Permission:
    """What the first gate said. `decision` is None if the call never reached it."""

    decision: Decision | None = None
    by: Decider | None = None
    rules: tuple[Rule, ...] = ()
    approval_id: str | None = None
    mode: Literal["observe"] | None = None
    """Set if the call ran in spite of `decision`."""

    def to_json(self) -> JsonObject:
        shown = {**vars(self), "rules": [rule.to_json() for rule in self.rules]}
        if not self.mode:
            shown.pop("mode", None)
        return shown


@dataclass(frozen=True)
class Blocked:
    """An operation that the sandbox was seen to refuse."""

    resource: Resource
    target: str
    rule: str
    """The profile key that would lift the block, or `protected` where none can."""
    by: Literal["kernel", "proxy", "gateway"] = "kernel"
    circumstance: Circumstance | None = field(default=None, compare=False)
    """It shapes the message, and is no part of the result's JSON."""
    lifted_by: Access = field(default=NO_ACCESS, compare=False)
    """What a person could add to lift it, where the part that refused knows. Nor is this."""
    bearing: Bearing = field(default="cause", compare=False)
    """How likely it is to have spoilt the call's work. This and the rest shape what is offered."""
    argv: tuple[str, ...] = field(default=(), compare=False)
    cwd: str = field(default="/", compare=False)
    """Both are those of the process that met it, if that is known."""

    def to_json(self) -> JsonObject:
        return {key: getattr(self, key) for key in ("resource", "target", "rule", "by")}


@dataclass(frozen=True)
class Isolation:
    """What the second gate did."""

    profile: str | None = None
    enforced: bool = False
    observed: bool = False
    blocked: tuple[Blocked, ...] = ()
    uncertain: bool = False
    """Calls to one server overlapped, so a block may belong to another of them."""
    access: Access = NO_ACCESS
    """What was added to the profile for this call."""
    offered: Access = NO_ACCESS
    """What a person is asked to add if the call is sent again."""

    def to_json(self) -> JsonObject:
        shown = {**vars(self), "blocked": [block.to_json() for block in self.blocked]}
        for key in ("access", "offered"):
            if access := shown.pop(key, None):
                shown[key] = access.to_json()
        return shown


@dataclass(frozen=True)
class AgentSandbox:
    """An agent's own sandbox, in which a command is known to run."""

    agent: str
    is_closed: bool
    """It has no network, and writes neither the home folder nor Twogate's."""


@dataclass(frozen=True)
class Outcome:
    """What happened when a tool ran."""

    status: Status
    isolation: Isolation
    content: tuple[JsonObject, ...] = ()
    exit_code: int | None = None
    notes: tuple[str, ...] = ()
    """Sentences that the model should read beside the tool's own output."""
    upstream: JsonObject | None = None
    """An MCP server's whole result."""
    unreported: bool = False
    """It is `unresolved` only because its caller, who ran it, does not say how it ended."""
    unasked: tuple[tuple[str, ...], ...] = ()
    """The changes to git's config that were refused for want of a yes, each as its fields."""
    variables: Mapping[str, str] | None = field(default=None, repr=False)
    """The environment from which a command's own was chosen."""
    missed: tuple[str, ...] = ()
    """The names of those that were kept out, and that it seems to want."""
    sent: tuple[str, ...] = ()
    """The writes that it had made with a credential, if the sandbox also blocked something."""
    asking: tuple[Rule, ...] = ()
    """The rules that asked about its requests, which were therefore not sent."""
    caveat: str | None = None
    """What to say of a failure with no block, in place of clearing the sandbox."""
    turned_away: Retry | None = None
    """Set if a remote server did not take the call, so that nothing ran: when to send it again."""
    needs_login: bool = False
    """It was turned away because its caller has to sign in to the server."""


@dataclass(frozen=True)
class Result:
    call_id: str
    session_id: str
    tool: str
    status: Status
    ran: bool | None
    retry: Retry
    message: str
    content: tuple[JsonObject, ...] = ()
    exit_code: int | None = None
    permission: Permission = Permission()
    isolation: Isolation = Isolation()
    upstream_extras: JsonObject | None = None
    """An MCP server's result less its `content`. None if no server answered."""
    noteworthy: bool = True
    """Whether `message` says more than that the tool worked, or failed by itself."""
    masked: bool = False
    """Secrets or personal data in it were replaced by masks."""
    replaced: bool = False
    """A handler replaced its output, or the output is withheld since that handler failed."""

    def to_json(self) -> JsonObject:
        """The result as the contract defines it."""
        private = ("upstream_extras", "noteworthy", "masked", "replaced")
        shown = {key: value for key, value in vars(self).items() if key not in private}
        shown["content"] = list(self.content)
        shown["permission"] = self.permission.to_json()
        shown["isolation"] = self.isolation.to_json()
        if self.upstream_extras and "structuredContent" in self.upstream_extras:
            shown["structured_content"] = self.upstream_extras["structuredContent"]
        return shown | {key: True for key in ("masked", "replaced") if getattr(self, key)}


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}
