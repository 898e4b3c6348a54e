"""What the log can hold against a decision that is about to be recorded."""

from typing import Literal, TypeAlias

import msgspec

from twogate.model import Result


class Earlier(msgspec.Struct, frozen=True):
    """A call of the same principal, session and call id has started."""

    same_call: bool
    """Whether it had the same tool and arguments."""
    result: Result | None
    running: bool
    erased: bool = False
    """It has ended, and its result is no longer kept."""
    masked: bool = False
    """The log has masked something in its outcome."""


class OverBudget(msgspec.Struct, frozen=True):
    """The session has reached one of its limits."""

    limit: Literal["max_calls", "max_turns", "max_tokens", "max_time", "max_repeats", "history"]
    amount: float
    """The limit's value, or for `max_repeats` how often the call has failed."""


class TokenRevoked(msgspec.Struct, frozen=True):
    """The token that the call came with has been revoked since."""


class Outdated(msgspec.Struct, frozen=True):
    """The session's memory or the call's approval has changed since the call was judged."""


Obstacle: TypeAlias = Earlier | OverBudget | TokenRevoked | Outdated
