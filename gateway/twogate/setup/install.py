"""Working out what `twogate init` would change, and making that change."""

import contextlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from twogate.agents.setup import AgentSetup
from twogate.config import load, trust
from twogate.config.edit_plan import EditPlan, content, write_all
from twogate.config.files import TREE
from twogate.config.folders import holds_home, state_dir, user_config
from twogate.config.openings import openings_of
from twogate.config.settings import Settings
from twogate.errors import UsageError
from twogate.isolation.diagnosis.trial import trial
from twogate.model import Decision
from twogate.setup import config_edits, gh, health, hooks, launcher
from twogate.setup.listed_tools import listings
from twogate.setup.move_servers import Mover, before_move
from twogate.setup.opening import record_change
from twogate.setup.person import Person
from twogate.setup.receipts import FOR_AGENTS, PROJECT, Receipt
from twogate.setup.rules import offer_import
from twogate.setup.starter import STARTER, write_starter


async def prepare(
    plan: EditPlan, agent: AgentSetup | None, person: Person, *, replace_sandbox: bool
) -> None:
    """Plan the config, and the agent's hooks and grants. Nothing is written."""
    is_new = not os.path.lexists(plan.config)
    policies: Path | None
    if holds_home(plan.root) and not plan.for_user:
        raise UsageError(
            f"{plan.root} is never a workspace. Run this in a project's folder, or add --user to "
            "govern every project"
        )
    if agent:
        is_first = health.governing_file(agent, plan.root) is None
        if replace_sandbox:
            agent.switch_sandbox_off()
        hooks.install(agent)
    if is_new:
        settings, policies = await _new_config(plan, person)
    else:
        settings = load.read_settings(plan.config, starts_servers=False)
        policies = next((path for path in settings.policy.paths if (path / STARTER).exists()), None)
    if is_new or (agent and is_first):
        gh.offer(plan, settings, person)
    if not agent:
        return
    isolated = settings.profiles[settings.profile].isolated
    if replace_sandbox and (not isolated or await trial(settings, observe=False)):
        raise UsageError(
            f"Twogate has no sandbox here, so that of {agent.title} stays. Nothing was changed"
        )
    moved: list[str] = []
    if not plan.for_user:
        _offer_review(agent, settings, person)
        moved = await Mover(agent, settings, policies, person).move_all()
    if is_first:
        offer_import(agent, settings, moved, person)
        if not policies:
            plan.note("To end prompts for web search: twogate allow --tool NAME")
    if isolated and agent.has_sandbox_on():
        plan.note(
            f"{agent.title} keeps its own sandbox, which guards less than Twogate's. To use "
            f"Twogate's in its place, run in a project: twogate init {agent.name} --replace-sandbox"
        )


async def _new_config(plan: EditPlan, person: Person) -> tuple[Settings, Path]:
    if local := load.local_file(plan.config, TREE):
        raise UsageError(f"{local} is here without a {load.FILE_NAME}; move it away until then")
    settings = Settings(plan.root, state_dir(), plan.config)
    with tempfile.TemporaryDirectory(prefix="twogate-init-") as scratch:
        workspace = Path(scratch).resolve() if plan.for_user else plan.root
        fault = await trial(replace(settings, workspace=workspace), observe=False)
    question = "May programs that the agent runs read .env? They could then print it."
    refines = not plan.for_user and os.path.lexists(user_config())
    reads_env = not (fault or refines) and person.agrees(question, default=False)
    policies = write_starter(plan, isolated=not fault, reads_env=reads_env, refines=refines)
    if fault:
        config_edits.add_setting(config_edits.local_config(plan), "profile", "none")
        plan.note(
            f"There is NO SANDBOX here, so {load.LOCAL_NAME} sets `profile: none` and you are "
            "asked before anything is changed. `twogate doctor` gives the cause and the remedy."
        )
    if refines:
        settings = replace(
            settings,
            credentials=load.read_settings(user_config(), starts_servers=False).credentials,
        )
    return replace(settings, profile="none" if fault else "workspace"), policies


def _offer_review(agent: AgentSetup, settings: Settings, person: Person) -> None:
    """Offer to cut each unreviewed list of tools down to those that the agent allowed."""
    plan = agent.plan
    for listing in listings(plan, settings.policy.paths):
        if not listing.is_unreviewed:
            continue
        found = before_move(agent, listing.server)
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


def commit(plan: EditPlan, agent: AgentSetup | None) -> None:
    """Trust the config and write the plan."""
    if plan.for_user:  # which needs no trust
        with contextlib.suppress(OSError):  # writing the receipts will name the cause
            state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    else:
        trust.grant(plan.config)  # which also makes the private folder
        if local := load.foreign_overrides(plan.config):
            trust.grant(local, as_it_is=True)
    if agent:
        launcher.write()
    write(plan, agent)
    if plan.openings:
        settings = load.read_settings(plan.config, starts_servers=False)
        record_change(settings, "access_opened", plan.openings)
        openings_of(settings).change(add=plan.openings)


def write(plan: EditPlan, agent: AgentSetup | None) -> None:
    """Write the plan, after receipts that can undo even a part of it."""
    own = [each for each in plan.changes if os.path.realpath(each.path) in plan.own]
    others = [each for each in plan.changes if each not in own]
    receipts = {}
    parts = {FOR_AGENTS: own, agent.name: others} if agent else {PROJECT: plan.changes}
    for owner, documents in parts.items():
        if documents:
            (receipt := Receipt(plan.config, owner)).record(documents)
            receipts[receipt.path] = receipt.encoded()
    before = {path: content(path) for path in receipts}
    write_all(receipts, private=set(receipts))
    try:
        plan.apply()
    except BaseException:
        write_all(before, private=set(before))
        raise
