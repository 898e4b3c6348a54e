"""The conditions that stop a session. They are checked in the transaction that decides a call."""

import time
from dataclasses import dataclass

from twogate.config.settings import Settings
from twogate.feedback import results
from twogate.model import Result, ToolCall
from twogate.state import Attempt
from twogate.state.tallies import Tally
from twogate_audit.log.records import label


@dataclass(frozen=True)
class Budget:
    settings: Settings
    call: ToolCall
    policy: str | None = None
    """The digest of the policy that judged the call, if one did."""

    @classmethod
    def of(cls, settings: Settings, attempt: Attempt) -> "Budget":
        verdict = attempt.verdict
        return cls(settings, attempt.call, verdict.policy_digest if verdict else None)

    def __call__(self, tally: Tally, repeat_key: str) -> Result | None:
        """What stops the call, if anything."""
        return self.spent(tally) or self._repeated(tally, repeat_key)

    def spent(self, tally: Tally) -> Result | None:
        if self.settings.observing:
            return None
        most, call = self.settings.session, self.call
        if most.max_calls is not None and tally.calls >= most.max_calls:
            return results.exhausted(
                call, f"made its {_count(most.max_calls, 'call')}", "max_calls"
            )
        if most.max_turns is not None and tally.turns(call.turn) > most.max_turns:
            return results.exhausted(call, f"had its {_count(most.max_turns, 'turn')}", "max_turns")
        if most.max_tokens is not None and max(tally.tokens, call.tokens or 0) >= most.max_tokens:
            used = f"used its {_count(most.max_tokens, 'token')}"
            return results.exhausted(call, used, "max_tokens")
        if most.max_time is not None and tally.began and time.time() > tally.began + most.max_time:
            return results.exhausted(call, f"had its {_duration(most.max_time)}", "max_time")
        # To forget the oldest would let a rule that adds them up be outlasted.
        if call.tool in most.remember and len(tally.remembered) >= self.settings.limits.history:
            return results.history_full(call, self.settings.limits.history)
        return None

    def _repeated(self, tally: Tally, repeat_key: str) -> Result | None:
        most = self.settings.session.max_repeats
        failed = tally.repeats(repeat_key, self.policy and label(self.policy), time.time())
        if not failed or not most or self.settings.observing:
            return None
        running = sum(call.repeat_key == repeat_key for call in tally.unfinished.values())
        return (
            results.stuck(self.call, _count(failed, "time")) if failed + running >= most else None
        )


def _count(number: float, unit: str) -> str:
    return f"{number:,.10g} {unit}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "hour"), (60, "minute")):
        if seconds % size == 0:
            return _count(seconds // size, unit)
    return _count(seconds, "second")
