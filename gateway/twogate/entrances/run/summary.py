"""What the user reads once the application has ended."""

from twogate.feedback.blocks import phrase, remedy
from twogate.formats.text import visible
from twogate.isolation.attribution.evidence import Ending
from twogate.model import Blocked, Isolation, Outcome


def summary(outcome: Outcome, ending: Ending) -> str:
    blocks = [f"{phrase(block)} ({_lifted_by(block)})" for block in outcome.isolation.blocked]
    head = _headline(outcome.isolation, ending) + (":" if blocks else "")
    return "\n  ".join([head, *blocks, *map(visible, outcome.notes)])


def _headline(isolation: Isolation, ending: Ending) -> str:
    profile = f"profile '{visible(str(isolation.profile))}'"
    if ending.code is None:
        state = (
            f"{profile}: the sandbox was lost, and with it the exit status; try `twogate doctor`"
        )
    elif not isolation.enforced:
        state = f"{profile}: this ran with no isolation"
    elif not isolation.observed:
        state = f"{profile} was enforced but not observed, so blocks may have gone unseen"
    else:
        return f"{profile} blocked" if isolation.blocked else f"{profile} blocked nothing"
    return f"{state}. It blocked" if isolation.blocked else state


def _lifted_by(block: Blocked) -> str:
    if block.rule == "protected":
        return "protected: no profile opens it"
    return f"to allow it, {remedy(block, 'it')}"
