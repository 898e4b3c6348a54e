"""The limits that stop a session."""

import time
from dataclasses import dataclass

from twogate.config.settings import SessionSettings, Settings
from twogate.model import ToolCall
from twogate.state.facts import OverBudget
from twogate.state.tallies import Tally


@dataclass(frozen=True)
class Budget:
    """What each session may use. The state holds a call to it as the decision is recorded."""

    limits: SessionSettings
    history: int
    """How many calls the rules may have to remember."""

    @classmethod
    def of(cls, settings: Settings) -> "Budget | None":
        """Return the config's budget, or None under `mode: observe`, which stops nothing."""
        return None if settings.observing else cls(settings.session, settings.limits.history)

    def spent(self, tally: Tally, call: ToolCall) -> OverBudget | None:
        """The limit that leaves no room for this call, if there is one."""
        most = self.limits
        if most.max_calls is not None and tally.calls >= most.max_calls:
            return OverBudget("max_calls", most.max_calls)
        if most.max_turns is not None and tally.turns(call.turn) > most.max_turns:
            return OverBudget("max_turns", most.max_turns)
        if most.max_tokens is not None and max(tally.tokens, call.tokens or 0) >= most.max_tokens:
            return OverBudget("max_tokens", most.max_tokens)
        if most.max_time is not None and tally.began and time.time() > tally.began + most.max_time:
            return OverBudget("max_time", most.max_time)
        # To forget the oldest would let an agent outlast a rule that adds them up.
        if call.tool in most.remember and len(tally.remembered) >= self.history:
            return OverBudget("history", self.history)
        return None

    def repeated(self, tally: Tally, repeat_key: str, policy: str | None) -> OverBudget | None:
        """Return the limit on repeats if this call has failed too often under this policy."""
        failed = tally.repeats(repeat_key, policy, time.time())
        if not (failed and self.limits.max_repeats):
            return None
        running = sum(call.repeat_key == repeat_key for call in tally.unfinished.values())
        is_stuck = failed + running >= self.limits.max_repeats
        return OverBudget("max_repeats", failed) if is_stuck else None
