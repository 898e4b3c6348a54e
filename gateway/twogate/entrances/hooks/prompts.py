"""What a person reads when a call needs their yes."""

import shlex

from twogate.feedback.grants import grant_option
from twogate.feedback.results import described_action
from twogate.model import Ruling, ToolCall
from twogate.state import Admitted
from twogate.text import shorten, visible

_MOST = 5


def question(admitted: Admitted, command: str | None) -> str:
    """The agent's prompt shows the wrapper, so this shows the command."""
    attempt = admitted.attempt
    assert attempt.verdict is not None
    rulings = attempt.verdict.deciding
    lines = [f"Twogate asks before this {'command' if command else 'call'} runs."]
    if command:
        lines += [f"  {visible(line)}" for line in shorten(command, 4000).split("\n")]
    reasons = list(dict.fromkeys(reason for ruling in rulings for reason in _reasons(ruling)))
    lines += [f"Why: {visible(shorten(reason, 500))}" for reason in reasons[:_MOST]]
    lines += [f"And {len(reasons) - _MOST} more reasons."] if reasons[_MOST:] else []
    if command:
        confined = f"in the sandbox, under profile '{attempt.profile}'"
        lines.append(f"It would run {confined if attempt.enforced else _UNCONFINED}.")
    # A grant widens `policy.default`. It does not outweigh a rule that asks.
    if not attempt.verdict.rules and (grants := _grants(rulings, attempt.call)):
        lines.append(f"To stop being asked: {visible(' && '.join(grants))}")
    elif rules := attempt.verdict.rules:
        lines.append(
            f"Rule '{visible(rules[0].id)}' asks each time, whatever `twogate allow` says."
        )
    return "\n".join(lines)


_UNCONFINED = "outside Twogate's sandbox (profile 'none')"


def _reasons(ruling: Ruling) -> list[str]:
    unruled = f"no rule allows {described_action(ruling.action)}."
    return [rule.reason for rule in ruling.rules] or [unruled]


def _grants(rulings: tuple[Ruling, ...], call: ToolCall) -> list[str]:
    options = (
        ["--tool", call.tool] if ruling.action.kind == "call" else grant_option(ruling.action)
        for ruling in rulings
    )
    lines = (shlex.join(["twogate", "allow", *each]) for each in options if each)
    return [line for line in dict.fromkeys(lines) if len(line) < 500][:_MOST]
