"""Turning an agent's allow rules into grants, where a grant can say the same."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from twogate.agents.setup import AgentSetup, AllowRule
from twogate.config.grants_file import check_grant
from twogate.config.settings import Settings
from twogate.errors import UsageError
from twogate.feedback.grants import runs_anything
from twogate.setup.secrets import may_hold_secret
from twogate.workbench.allow import command_grants, portable, without_wildcard


@dataclass(frozen=True)
class Import:
    """An allow rule, and the grant that would stand for it."""

    rule: AllowRule
    grant: tuple[str, str] | None = None
    """Its section and its entry. None if no grant says the same."""
    risk: str | None = None
    """Why the grant would allow nearly anything, if it would."""


def importable_rules(agent: AgentSetup, settings: Settings) -> list[Import]:
    """Each of the agent's allow rules, with its grant if it has one."""
    imports = []
    for rule in agent.permissions.allow_rules():
        try:
            found = _imported(rule, agent.plan.root, settings)
            if found.grant:
                check_grant(agent.plan.config, *found.grant)
        except UsageError:
            found = Import(rule)
        imports.append(found)
    return imports


def _imported(rule: AllowRule, root: Path, settings: Settings) -> Import:
    subject = rule.subject
    if rule.section == "tools":
        return Import(rule, ("tools", subject))
    if rule.section is None or may_hold_secret([subject]):
        return Import(rule)
    if rule.section == "commands":
        return _command(rule, root, settings)
    if rule.section == "hosts":
        return Import(rule, ("hosts", subject), "covers every host" if subject == "*" else None)
    if re.search(r"[*?\[]", subject):
        return Import(rule)
    real = Path(os.path.realpath(os.path.expanduser(subject)))
    risk = "covers all of your home" if Path.home().resolve().is_relative_to(real) else None
    return Import(rule, (rule.section, portable(str(real), root)), risk)


def _command(rule: AllowRule, root: Path, settings: Settings) -> Import:
    line = without_wildcard(rule.subject)
    if not line or re.search(r"[*;&|<>`$\n]", line):
        return Import(rule)
    commands = command_grants(line, settings, root)
    # A grant for what `sudo make` or `timeout 5 make` runs would allow more than the rule did.
    if len(commands) != 1 or commands[0][1:] != shlex.split(line)[1:]:
        return Import(rule)
    risk = "can run any code" if runs_anything(commands[0]) else None
    return Import(rule, ("commands", shlex.join(commands[0])), risk)
