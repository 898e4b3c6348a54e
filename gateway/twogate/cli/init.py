"""`twogate init`."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from twogate import known_agents
from twogate.agents.setup import AgentSetup
from twogate.cli.options import ConfigOption, YesOption
from twogate.cli.output import print_lines, say, warn
from twogate.cli.trust import granted, show_config
from twogate.config import load
from twogate.config.accepted import in_force
from twogate.config.edit_plan import EditPlan
from twogate.config.folders import user_config
from twogate.config.grants import GRANTS_NAME
from twogate.config.trust import is_trusted
from twogate.errors import GatewayError, UsageError
from twogate.setup import gh, health, hooks, install, launcher, project_hooks, receipts
from twogate.setup.agents import agent_named, all_agents
from twogate.setup.person import Person
from twogate.setup.removal import Removal
from twogate.setup.secrets import diff

_AGENTS = known_agents.names()


def init(
    agent: Annotated[
        str | None, typer.Argument(metavar="[AGENT]", help=f"One of {', '.join(_AGENTS)}.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Undo what init did.")] = False,
    user: Annotated[
        bool, typer.Option("--user", help="Govern all of your projects, with no file in any.")
    ] = False,
    replace_sandbox: Annotated[
        bool,
        typer.Option(
            "--replace-sandbox",
            help="Switch the agent's own sandbox off in this project, so that Twogate's can run.",
        ),
    ] = False,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    if replace_sandbox and (remove or agent is None):
        raise UsageError("--replace-sandbox goes with an agent, and not with --remove")
    if user and (config or replace_sandbox):
        raise UsageError("--user is for every project, and --config and --replace-sandbox for one")
    plan = EditPlan(user_config()) if user else _project_plan(config)
    chosen = agent_named(agent, plan) if agent is not None else None
    _follow_move(plan, chosen)
    if remove:
        _remove(plan, chosen, Person(yes))
    else:
        _install(plan, chosen, Person(yes), replace_sandbox)


def _project_plan(config: Path | None) -> EditPlan:
    path = load.config_path(config)
    if path.name != load.FILE_NAME:
        raise UsageError(f"init works on a project's {load.FILE_NAME}, and not on {path}")
    if (folder := path.parent.resolve()) == user_config().parent.resolve():
        raise UsageError(f"{folder} holds your own config, which `twogate init --user` works on")
    return EditPlan(folder / path.name)


def _follow_move(plan: EditPlan, chosen: AgentSetup | None) -> None:
    """If the project was moved, copy its receipts from its former path."""
    for agent in [chosen] if chosen else all_agents(plan):
        if health.may_be_set_up(agent):
            for former in hooks.former_configs(agent):
                receipts.follow_move(Path(former), plan.config, agent.name)


def _install(
    plan: EditPlan, agent: AgentSetup | None, person: Person, replace_sandbox: bool
) -> None:
    needs_trust = not plan.for_user and _show_if_untrusted(plan, person)
    asyncio.run(install.prepare(plan, agent, person, replace_sandbox=replace_sandbox))
    start = Path.home() if plan.for_user else plan.root
    faults = list(health.faults(agent, start)) if agent else []
    is_stale = agent is not None and not launcher.is_current()
    replaced = project_hooks.needless(agent) if agent and plan.for_user else []
    for config in replaced:
        plan.note(f"These take the place of the hooks that {config.parent} has in that file.")
    changes = plan.changes
    for document in changes:
        person.tell("", *diff(document, plan.shown(document.path)))
    person.tell(*([""] if changes else []), *plan.notes)
    if changes:
        person.must_agree("Make these changes?")
    if changes or needs_trust or is_stale:
        install.commit(plan, agent)
    if agent and replaced:
        project_hooks.take_out(agent)
    for fault in faults:
        warn(f"{'THE HOOKS WILL NOT RUN: ' * fault.certain}{fault.detail}. {fault.remedy}")
    for fault in agent.unhooked_commands(start) if agent else ():
        warn(f"{fault.detail}. {fault.remedy}")
    if agent and any(fault.certain for fault in faults):
        raise GatewayError(f"{agent.title} is not governed until that is mended")
    if changes:
        _say_done(plan, agent)
    elif needs_trust:
        say(f"Trusted: {plan.config}")
    else:
        say("The hooks now start this installation." if is_stale else "Nothing to change.")


def _say_done(plan: EditPlan, agent: AgentSetup | None) -> None:
    where, option = ("any project", " --user") if plan.for_user else (plan.root, "")
    if agent:
        say(f"Done. Start {agent.title} afresh in {where}, and check with: twogate doctor")
        say(f"To undo: twogate init {agent.name}{option} --remove")
    else:
        say(f"Done. To put an agent behind the gateway: twogate init {'|'.join(_AGENTS)}{option}")


def _show_if_untrusted(plan: EditPlan, person: Person) -> bool:
    """Show a config or grants that are not trusted yet, and ask. Returns whether it asked."""
    if not os.path.lexists(plan.config):
        if not os.path.lexists(grants := plan.root / GRANTS_NAME):
            return False
        say(f"{grants} is here already, and would take effect:")
        print_lines(granted(grants))
    elif not in_force(plan.config).exists(plan.config):
        raise UsageError(f"an agent may have made {plan.config}; review it with: twogate trust")
    elif is_trusted(plan.config) and not load.foreign_overrides(plan.config):
        return False
    else:
        settings = load.read_settings(plan.config, starts_servers=False)
        say(f"{plan.config} is here already, and is kept. It may have come with a clone:")
        show_config(plan.config, settings)
    person.must_agree("Trust it?", default=False)
    return True


def _remove(plan: EditPlan, agent: AgentSetup | None, person: Person) -> None:
    removal = Removal(plan, agent)
    contents = removal.contents
    edited = {document.path: document for document in plan.changes}
    for path, data in contents.items():
        if data is not None and path in edited:
            person.tell(*diff(edited[path], plan.shown(path)))
        else:
            person.tell(f"{'Delete' if data is None else 'Restore'} {plan.shown(path)}")
    person.tell(*plan.notes)
    if contents:
        person.must_agree("Make these changes?")
    removal.apply()
    if not plan.for_user:
        gh.close(plan)
    if plan.for_user and contents:
        for each in [agent] if agent else all_agents(plan):
            for folder in project_hooks.put_back(each):
                say(f"{folder} has its own hooks in {each.home_hooks_file} again.")
    say("Done." if contents else "Nothing to remove.")
