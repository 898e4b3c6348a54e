"""Stops an agent from changing what governs it, whatever the policies say and in every mode."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from twogate.isolation.held.change import Change
from twogate.isolation.protected import Protected, is_start_up_file
from twogate.model import Action, Decision, Rule, Ruling, Verdict
from twogate.stages import Judged

RULE_ID = "self-protection"
_HINT = "If this is needed, ask the user to do it."
_FILES = Rule(
    RULE_ID,
    "An agent may not read Twogate's state, nor change it, Twogate's config, policies, handlers "
    "or code, an agent's settings, or git's hooks and config.",
    hint=_HINT,
)
_COMMANDS = Rule(
    RULE_ID,
    "An agent may not answer an approval, nor change what Twogate allows, keeps or runs.",
    hint=_HINT,
)
_MAYBE = Rule(RULE_ID, "With no sandbox, this could remove Twogate's or an agent's settings.")
_HARMLESS = {
    *(("check",), ("doctor",), ("demo",), ("policy", "test"), ("policy", "lint")),
    ("policy", "explain"),
}
_SUBCOMMANDS = {
    *("allow", "approvals", "audit", "call", "hook", "init", "mcp", "policy", "run", "serve"),
    *("login", "logout", "open", "session", "state", "token", "tools", "trust"),
}
_TWOGATE = re.compile(r"(-m|.*/)?twogate(/start_hook\.py)?")
_LAUNCHERS = re.compile(r"(python|pypy)[\d.]*|py|uvx?|pipx|poetry|pdm|hatch|pipenv|conda|mamba")
_INSTALLERS = re.compile(r"(python|pip)[\d.]*|uv|pipx")
_KILLERS = ("pkill", "killall")


def with_self_protection(
    verdict: Verdict, protected: Protected, *, enforced: bool, agent_sandbox: bool = False
) -> Verdict:
    """Overrule each ruling on an action that would reach Twogate's or an agent's own controls.

    `enforced` says that a sandbox will run the call, and so guards some of those files itself.
    In an `agent_sandbox` any program runs unasked, so asking about `find` would guard nothing.
    """
    selective = any(ruling.action.facts.get("program") == "find" for ruling in verdict.rulings)

    def checked(ruling: Ruling) -> Ruling:
        action, facts = ruling.action, ruling.action.facts
        # Start-up files do not govern the agent, so a sandbox is left to refuse them.
        if enforced and action.kind == "write" and is_start_up_file(facts["path"]):
            return ruling
        if rule := _broken_rule(action, protected):
            return Ruling(action, Decision.DENY, (rule,))
        # In a sandbox the kernel keeps the protected part of a tree, and lets the rest go.
        if enforced or not facts.get("removes") or not protected.lies_below(facts["path"]):
            return ruling
        if not selective:
            return Ruling(action, Decision.DENY, (_FILES,))
        allowed = ruling.decision is Decision.ALLOW
        return Ruling(action, Decision.ASK, (_MAYBE,)) if allowed and not agent_sandbox else ruling

    rulings = tuple(map(checked, verdict.rulings))
    return verdict if rulings == verdict.rulings else replace(verdict, rulings=rulings)


def asking_about(
    judged: Judged, changes: Sequence[Change], words: Callable[[Change], str]
) -> Judged:
    """Have a person accept the changes that a command would make to what governs the agent."""
    if not changes:
        return judged
    shown = [change for change in changes if change.summary]
    reasons = (f"This takes force outside the sandbox: {words(change)}" for change in shown)
    rules = tuple(Rule(RULE_ID, reason) for reason in reasons)
    tokens = tuple(change.token for change in changes)
    return structs.replace(
        judged.with_ruling(Ruling(Action("call"), Decision.ASK, rules)),
        accepts=tokens,
        profile_grants=f"{judged.profile_grants} {tokens}",
        diff="\n".join(change.diff for change in shown),
    )


def is_denied_by_self_protection(verdict: Verdict) -> bool:
    return any(rule in (_FILES, _COMMANDS) for rule in verdict.rules)


def _broken_rule(action: Action, protected: Protected) -> Rule | None:
    facts = action.facts
    if facts.get("temporary") and protected.is_state(facts["path"]):
        return None  # a session's own /tmp is kept there
    if action.kind == "read":
        return _FILES if protected.is_state(facts["path"]) else None
    if action.kind == "write":
        return _FILES if protected.covers(facts["path"]) else None
    if action.kind == "exec" and _commands_twogate(facts["argv"]):
        return _COMMANDS
    return None


def _commands_twogate(argv: Sequence[str]) -> bool:
    """Whether the command would control, stop, replace or remove Twogate."""
    program = os.path.basename(argv[0]).removesuffix(".exe")
    if program in _KILLERS:
        return any("twogate" in word for word in argv[1:])
    if program == "twogate":
        return not _is_harmless(argv[1:])
    named = [at for at, word in enumerate(argv) if _TWOGATE.fullmatch(word)]
    if not named:
        return False
    if _INSTALLERS.fullmatch(program) and {"uninstall", "install", "upgrade"} & {*argv[: named[0]]}:
        return True
    rest = argv[named[-1] + 1 :]
    launched = _LAUNCHERS.fullmatch(program) and not _SUBCOMMANDS.isdisjoint(rest)
    return bool(launched) and not _is_harmless(rest)


def _is_harmless(arguments: Sequence[str]) -> bool:
    # Another config could start programs of the agent's choosing.
    if any(word.startswith("--config") for word in arguments):
        return False
    words = [word for word in arguments if not word.startswith("-")]
    return not words or tuple(words[:1]) in _HARMLESS or tuple(words[:2]) in _HARMLESS
