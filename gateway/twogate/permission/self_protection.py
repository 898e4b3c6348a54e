"""The agent does not govern itself. This holds whatever the policies say."""

from dataclasses import replace

from twogate.isolation.protected import Protected
from twogate.model import Action, Decision, Rule, Ruling, Verdict

_RULE = Rule(
    "self-protection",
    "An agent may not read Twogate's state, nor change it, Twogate's config, policies or code, "
    "an agent's settings, or git's hooks and config.",
    hint="If this is needed, ask the user to do it.",
)


def _is_forbidden(action: Action, protected: Protected) -> bool:
    if action.kind == "write":
        return protected.covers(action.facts["path"])
    return action.kind == "read" and protected.is_state(action.facts["path"])


def with_self_protection(verdict: Verdict, protected: Protected) -> Verdict:
    rulings = (
        Ruling(ruling.action, Decision.DENY, (_RULE,))
        if _is_forbidden(ruling.action, protected)
        else ruling
        for ruling in verdict.rulings
    )
    return replace(verdict, rulings=tuple(rulings))
