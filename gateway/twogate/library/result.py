"""The results of a call and of a completion check, as the library's users see them."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from twogate.errors import TwogateError


class Permission(TypedDict):
    decision: str | None
    by: str | None
    rules: list[dict[str, Any]]
    approval_id: str | None
    mode: NotRequired[str]


class Isolation(TypedDict):
    profile: str | None
    enforced: bool
    observed: bool
    blocked: list[dict[str, Any]]
    uncertain: bool


@dataclass(frozen=True, kw_only=True)
class Result:
    """The fields of a result as `twogate call` prints it, and two for the conversation."""

    call_id: str
    session_id: str
    tool: str
    status: str
    ran: bool | None
    retry: str
    message: str
    content: list[dict[str, Any]]
    exit_code: int | None
    permission: Permission
    isolation: Isolation
    structured_content: Any = None
    masked: bool = False
    replaced: bool = False
    text: str = field(repr=False)
    """What the model should read."""
    reply: dict[str, Any] = field(repr=False)
    """The message to append to the conversation, for the API that the call came from."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def approval_id(self) -> str | None:
        return self.permission["approval_id"]

    def to_json(self) -> dict[str, Any]:
        """As `twogate call` prints it."""
        absent = ["structured_content"] if self.structured_content is None else []
        absent += [key for key in ("masked", "replaced") if not getattr(self, key)]
        return {k: v for k, v in vars(self).items() if k not in ("text", "reply", *absent)}


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The answer of the completion check."""

    session_id: str
    holds: bool
    objections: list[dict[str, str]]
    already_told: bool
    """There are objections, and an earlier check has told of them all."""
    message: str | None
    """What to tell the model before it stops, if anything."""


class RefusedError(TwogateError):
    """A governed function was called directly, and the gateway stopped the call or its value."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.message
