"""Turning an agent's allow rules into grants, where a grant can say the same."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from twogate.agents.setup import AgentSetup, AllowRule
from twogate.config.grants import check_grant
from twogate.config.settings import Settings
from twogate.errors import UsageError
from twogate.feedback.grants import runs_anything
from twogate.setup import config_edits
from twogate.setup.person import Person
from twogate.setup.secrets import may_hold_secret
from twogate.workbench.allow import command_grants, portable, without_wildcard


@dataclass(frozen=True)
class Import:
    rule: AllowRule
    grant: tuple[str, str]
    """Its section and its entry."""
    risk: str | None = None
    """Why the grant would allow nearly anything, if it would."""


def offer_import(agent: AgentSetup, settings: Settings, moved: list[str], person: Person) -> None:
    """Ask which of the agent's allow rules to import, and plan their grants."""
    plan = agent.plan
    # The rules of a server that moved are in its list of tools.
    listed = tuple(f"mcp__{name}__" for name in moved)
    rules = [
        rule
        for rule in agent.permissions.allow_rules()
        if "twogate" not in rule.text and not f"{rule.text}__".startswith(listed)
    ]
    imports = []
    for rule in rules:
        with suppress(UsageError):
            if found := _imported(rule, plan.root, settings):
                check_grant(plan.config, *found.grant)
                imports.append(found)
    grants = [each.grant for each in imports if not each.risk and not each.rule.is_exact]
    question = f"Import {len(grants)} of the allow rules of {agent.title}?"
    if grants and not person.agrees(question, default=True):
        return
    if exact := [each.grant for each in imports if not each.risk and each.rule.is_exact]:
        fact = f"Rules that allow one exact command line: {len(exact)}."
        if person.agrees(f"{fact} Import them, to allow any further arguments too?", default=False):
            grants += exact
        else:
            plan.note(f"{fact} They are not imported, since a grant allows further arguments.")
    for each in (each for each in imports if each.risk):
        question = f"Warning: {each.rule.text} {each.risk}. Import it anyway?"
        if person.agrees(question, default=False):
            grants.append(each.grant)
        else:
            plan.note(f"The rule {each.rule.text} is not imported, since it {each.risk}.")
    if grants:
        path = config_edits.add_grants(plan, grants)
        plan.note(f"Allow rules go in {plan.shown(path)}. A command there takes any further words.")
    if left := len(rules) - len(imports):
        plan.note(f"Allow rules that no grant can express, and that are not imported: {left}.")


def _imported(rule: AllowRule, root: Path, settings: Settings) -> Import | None:
    """The grant that says the same as the rule, if one does."""
    subject = rule.subject
    if rule.section == "tools":
        return Import(rule, ("tools", subject))
    if rule.section is None or may_hold_secret([subject]):
        return None
    if rule.section == "commands":
        return _command(rule, root, settings)
    if rule.section == "hosts":
        return Import(rule, ("hosts", subject), "covers every host" if subject == "*" else None)
    if re.search(r"[*?\[]", subject):
        return None
    real = Path(os.path.realpath(os.path.expanduser(subject)))
    risk = "covers all of your home" if Path.home().resolve().is_relative_to(real) else None
    return Import(rule, (rule.section, portable(str(real), root)), risk)


def _command(rule: AllowRule, root: Path, settings: Settings) -> Import | None:
    line = without_wildcard(rule.subject)
    if not line or re.search(r"[*;&|<>`$\n]", line):
        return None
    commands = command_grants(line, settings, root)
    # A grant for what `sudo make` or `timeout 5 make` runs would allow more than the rule did.
    if len(commands) != 1 or commands[0][1:] != shlex.split(line)[1:]:
        return None
    risk = "can run any code" if runs_anything(commands[0]) else None
    return Import(rule, ("commands", shlex.join(commands[0])), risk)
