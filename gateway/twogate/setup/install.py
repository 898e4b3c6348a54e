"""Working out what `twogate init` would change, and making that change."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from twogate.agents.setup import AgentSetup
from twogate.config import load, trust
from twogate.config.edit_plan import EditPlan, content, write_all
from twogate.config.folders import state_dir
from twogate.config.settings import Settings
from twogate.errors import UsageError
from twogate.isolation.diagnosis.trial import trial
from twogate.model import Decision
from twogate.setup import config_edits, health, hooks, servers
from twogate.setup.listed_tools import listings
from twogate.setup.move_servers import Mover
from twogate.setup.receipts import FOR_AGENTS, PROJECT, Receipt
from twogate.setup.rules import importable_rules
from twogate.setup.secrets import masked
from twogate.setup.starter import STARTER, write_starter


class Person(Protocol):
    """Whoever runs `init`."""

    def agrees(self, question: str, *, default: bool) -> bool:
        """Ask a yes-or-no question."""

    def tell(self, text: str) -> None:
        """Show a line at once."""


async def prepare(
    plan: EditPlan, agent: AgentSetup | None, person: Person, *, replace_sandbox: bool
) -> None:
    """Plan the config, and the agent's hooks, servers and grants. Nothing is written."""
    is_new = not os.path.lexists(plan.config)
    policies: Path | None
    if agent:
        if Path.home().resolve().is_relative_to(plan.root):
            raise UsageError("run this in a project's folder; here it would govern every project")
        is_first = health.governing_file(agent, plan.root) is None
        if replace_sandbox:
            agent.switch_sandbox_off()
        hooks.install(agent)
    if is_new:
        settings, policies = await _new_config(plan, person)
    else:
        settings = load.read_settings(plan.config, starts_servers=False)
        policies = next((path for path in settings.policy.paths if (path / STARTER).exists()), None)
    if not agent:
        return
    isolated = settings.profiles[settings.profile].isolated
    if replace_sandbox and (not isolated or await trial(settings, observe=False)):
        raise UsageError(
            f"Twogate has no sandbox here, so that of {agent.title} stays. Nothing was changed"
        )
    _offer_review(plan, agent, settings, person)
    mover = Mover(agent, settings, policies, isolated)
    await _offer_move(plan, agent, mover, person)
    if is_first:
        _offer_import(plan, agent, settings, [server.name for server in mover.moved], person)
        if not policies:
            plan.note("To end prompts for web search: twogate allow --tool NAME")
    if isolated and agent.has_sandbox_on():
        plan.note(
            f"{agent.title} keeps its own sandbox. Where Twogate's cannot start in it, commands "
            f"count as unconfined, and you are asked more. To use Twogate's in its place: "
            f"twogate init {agent.name} --replace-sandbox"
        )


async def _new_config(plan: EditPlan, person: Person) -> tuple[Settings, Path]:
    if local := load.local_file(plan.config):
        raise UsageError(f"{local} is here without a {load.FILE_NAME}; move it away until then")
    settings = Settings(plan.root, state_dir(), plan.config)
    fault = await trial(settings, observe=False)
    question = "May programs that the agent runs read .env? They could then print it."
    reads_env = not fault and person.agrees(question, default=False)
    policies = write_starter(plan, isolated=not fault, reads_env=reads_env)
    if fault:
        config_edits.add_setting(config_edits.local_config(plan), "profile", "none")
        plan.note(
            f"There is NO SANDBOX here, so {load.LOCAL_NAME} sets `profile: none` and you are "
            "asked before anything is changed. `twogate doctor` gives the cause and the remedy."
        )
    return replace(settings, profile="none" if fault else "workspace"), policies


def _offer_review(plan: EditPlan, agent: AgentSetup, settings: Settings, person: Person) -> None:
    """Offer to cut each unreviewed list of tools down to those that the agent allowed."""
    for listing in listings(plan, settings.policy.paths):
        if not listing.is_unreviewed:
            continue
        found = servers.before_move(agent, listing.server)
        server = settings.servers.get(listing.server)
        prefix = server.prefix if server else ""
        kept = [
            tool
            for tool in listing.allowed
            if agent.permissions.tool_decision(found, tool.removeprefix(prefix)) is Decision.ALLOW
        ]
        if others := ", ".join(tool for tool in listing.allowed if tool not in kept):
            shown = plan.shown(listing.document.path)
            fact = f"{shown} lets tools run unasked that {agent.title} did not allow: {others}."
            if person.agrees(f"{fact} Be asked about them?", default=True):
                plan.note(f"{fact} They are commented out.")
            else:
                kept = listing.allowed
        listing.keep_only(kept)


async def _offer_move(plan: EditPlan, agent: AgentSetup, mover: Mover, person: Person) -> None:
    mover.refresh()
    for definitions in mover.candidates():
        found = definitions[-1]
        args = plan.settings(found.table.path).items(*found.table.keys, found.name, "args")
        command = " ".join(masked([str(found.entry["command"]), *map(str, args)]))
        question = (
            f"{plan.shown(found.table.path)} has the MCP server {found.name!r}: {command}. "
            "Start it, to move it behind the gateway?"
        )
        approved = agent.servers.is_approved(found)
        if person.agrees(question, default=approved):
            person.tell(f"Starting the MCP server {found.name!r} to list its tools.")
            await mover.move(definitions, lambda asked: person.agrees(asked, default=False))
        elif not approved:
            plan.note(
                f"The server {found.name!r} stays where it is: it came with the repository, and "
                f"you have not approved it in {agent.title}."
            )


def _offer_import(
    plan: EditPlan, agent: AgentSetup, settings: Settings, moved: list[str], person: Person
) -> None:
    rules = [each for each in importable_rules(agent, settings) if "twogate" not in each.rule.text]
    # The rules of a server that moved are in its list of tools.
    listed = tuple(f"mcp__{name}__" for name in moved)
    rules = [each for each in rules if not f"{each.rule.text}__".startswith(listed)]
    safe = [(each.grant, each.rule.is_exact) for each in rules if each.grant and not each.risk]
    grants = [grant for grant, is_exact in safe if not is_exact]
    question = f"Import {len(grants)} of the allow rules of {agent.title}?"
    if grants and not person.agrees(question, default=True):
        return
    if exact := [grant for grant, is_exact in safe if is_exact]:
        fact = f"Rules that allow one exact command line: {len(exact)}."
        if person.agrees(f"{fact} Import them, to allow any further arguments too?", default=False):
            grants += exact
        else:
            plan.note(f"{fact} They are not imported, since a grant allows further arguments.")
    for each in rules:
        if not (each.grant and each.risk):
            continue
        if person.agrees(
            f"Warning: {each.rule.text} {each.risk}. Import it anyway?", default=False
        ):
            grants.append(each.grant)
        else:
            plan.note(f"The rule {each.rule.text} is not imported, since it {each.risk}.")
    if grants:
        path = config_edits.add_grants(plan, grants)
        plan.note(f"Allow rules go in {plan.shown(path)}. A command there takes any further words.")
    if left := sum(each.grant is None for each in rules):
        plan.note(f"Allow rules that no grant can express, and that are not imported: {left}.")


def commit(plan: EditPlan, agent: AgentSetup | None) -> None:
    """Trust the config and write the plan, after receipts that can undo even a part of it."""
    own = [each for each in plan.changes if os.path.realpath(each.path) in plan.own]
    others = [each for each in plan.changes if each not in own]
    receipts = {}
    parts = {FOR_AGENTS: own, agent.name: others} if agent else {PROJECT: plan.changes}
    for owner, documents in parts.items():
        if documents:
            (receipt := Receipt(plan.config, owner)).record(documents)
            receipts[receipt.path] = receipt.encoded()
    trust.grant(plan.config)  # which also makes the private folder
    if local := load.foreign_overrides(plan.config):
        trust.grant(local, as_it_is=True)
    before = {path: content(path) for path in receipts}
    write_all(receipts, private=set(receipts))
    try:
        plan.apply()
    except BaseException:
        write_all(before, private=set(before))
        raise
