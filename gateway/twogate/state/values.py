"""What the pipeline and the state say to each other."""

import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from twogate.model import JsonObject, Overwrites, Permission, Result, ToolCall, Verdict


def new_id() -> str:
    """The gateway's own id for a call. It begins with the time, so new ids index side by side."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"


@dataclass(frozen=True)
class Handover:
    """How a call goes on, when its caller is the one to run it."""

    wrapped: bool
    """It can start only through Twogate's wrapper, which runs it in a sandbox."""
    prompted: bool
    """The caller must first ask its own user."""


@dataclass(frozen=True)
class Attempt:
    """A call, and all that was worked out about it on its way to the first gate."""

    id: str
    call: ToolCall
    workspace: Path
    verdict: Verdict | None = None
    policy_input: JsonObject | None = None
    profile: str | None = None
    enforced: bool = False
    binding: JsonObject | None = None
    """All that an approval is bound to. Only a keyed fingerprint of it is kept."""
    command_args: frozenset[str] = frozenset()
    waived: bool = False
    """`mode: observe` lets it start whatever the verdict."""
    handover: Handover | None = None
    diff: str | None = None
    """What an edit would change, for its reviewer."""
    encoded_diff: object = None
    """The same, ready to be stored."""
    overwrites: Overwrites | None = None
    """What its approval is bound to, and after an approved run what it left."""
    subject: JsonObject | None = None
    """Its binding less the files that its paths lead to, where that still tells calls apart."""
    marks: JsonObject = field(default_factory=dict)
    """More fields for its next record: names, numbers and digests."""
    details: JsonObject = field(default_factory=dict)
    """More for that record's payload."""

    def noting(self, marks: JsonObject, details: JsonObject | None = None) -> "Attempt":
        return self.but(marks=self.marks | marks, details=self.details | (details or {}))

    def afresh(self) -> "Attempt":
        """Without what its last record took."""
        return self.but(marks={}, details={}, overwrites=None)

    def but(self, **changes: object) -> "Attempt":
        """As `dataclasses.replace`, which is too slow to run several times for each call."""
        changed = object.__new__(Attempt)
        vars(changed).update(vars(self), **changes)
        return changed


@dataclass(frozen=True)
class Earlier:
    """A call of the same principal, session and call id has started."""

    same_call: bool
    """Whether it had the same tool and arguments."""
    result: Result | None
    running: bool
    erased: bool = False
    """It has ended, and its result is no longer kept."""


@dataclass(frozen=True)
class Answer:
    """Why a call that needs approval may not start."""

    approval_id: str
    state: Literal["pending", "denied", "revoked"]
    """`revoked` is about the token that the call came with."""
    reason: str | None = None


@dataclass(frozen=True)
class Admitted:
    """The call is on record as started. `finish` or `abandon` must follow."""

    attempt: Attempt
    permission: Permission


@dataclass(frozen=True)
class Withheld:
    result: Result
    requested: str | None = None
    """The approval's id, if this call made a new one."""
