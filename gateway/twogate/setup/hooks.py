"""Putting Twogate's hooks in an agent's settings, and finding them there."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from twogate.agents.codex import hook_hashes
from twogate.agents.registration import hook_settings, is_twogate_hook
from twogate.config.documents import SettingsFile
from twogate.config.edit_plan import EditPlan
from twogate.config.tracked_files import main_checkout
from twogate.errors import UsageError
from twogate.model import JsonObject
from twogate.setup import home_hooks
from twogate.setup.agents import CODEX, CURSOR, GEMINI, Agent


@dataclass(frozen=True)
class Hook:
    event: str
    keys: tuple[str | int, ...]
    group: JsonObject
    handler: JsonObject

    @property
    def words(self) -> list[str]:
        """The command, less the shell scripts that start it."""
        words = shlex.split(self.handler["command"])
        if words[:2] != ["/bin/sh", "-c"] or "-m" not in words:
            return words
        start = words.index("-m")
        while words[start].startswith("-"):
            start -= 1
        return words[start:]

    @property
    def config(self) -> str | None:
        words = self.words
        return words[words.index("--config") + 1] if "--config" in words[:-1] else None


def hooks_in(file: SettingsFile) -> Iterator[Hook]:
    for event in file.table("hooks"):
        for at, group in enumerate(file.items("hooks", event)):
            keys = ("hooks", event, at)
            inner = enumerate(file.items(*keys, "hooks"))
            for place, handler in [(keys, group), *(((*keys, "hooks", n), h) for n, h in inner)]:
                command = handler.get("command") if isinstance(handler, dict) else None
                if isinstance(command, str) and is_twogate_hook(command):
                    yield Hook(event, place, group, handler)


def installed(plan: EditPlan, agent: Agent, path: Path) -> list[Hook]:
    """The hooks in that file that are this project's. One that was moved names another config."""
    in_project = path == agent.hooks_file(plan.root)
    return [
        hook
        for hook in hooks_in(plan.settings(path))
        if in_project
        or (hook.config and os.path.realpath(hook.config) == str(plan.config.resolve()))
    ]


def hook_files(plan: EditPlan, agent: Agent) -> list[Path]:
    project = agent.hooks_file(plan.root)
    return [project] if agent is CURSOR else [project, agent.home_hooks_file]


def former_configs(plan: EditPlan, agent: Agent) -> set[str]:
    """The hooks of a project that was moved still say where it was."""
    if plan.is_shared(file := agent.hooks_file(plan.root)):
        return set()
    named = (hook.config for hook in installed(plan, agent, file))
    return {config for config in named if config and not os.path.lexists(config)}


def install(plan: EditPlan, agent: Agent) -> None:
    project, home = agent.hooks_file(plan.root), agent.home_hooks_file
    former = former_configs(plan, agent)  # under which it has hooks in the home folder too
    if why := _why_not_in_project(plan, agent):
        if agent not in (CODEX, GEMINI):
            untrack = shlex.join(["git", "rm", "--cached", plan.shown(project)])
            raise UsageError(f"{why}. Nothing was changed. To stop tracking it: {untrack}")
        plan.note(f"The hooks go in {home} alone, since {why}. They act only in this project.")
        if not plan.is_shared(project):
            remove(plan, agent, project)
    else:
        plan.keep_out_of_git(project)
        if agent is CURSOR and plan.settings(project).get("version") is None:
            plan.settings(project).put(["version"], 1)
        _write(plan, agent, project, hook_settings(agent.name, plan.config), former)
    if why or home_hooks.needs_home_hooks(plan, agent):
        _install_at_home(plan, agent, former, alone=bool(why))
    if main := main_checkout(plan.root):
        plan.note(f"This sets up one worktree. Run it in {main} to govern them all.")


def _install_at_home(plan: EditPlan, agent: Agent, former: set[str], *, alone: bool) -> None:
    home = agent.home_hooks_file
    folder = Path(os.path.realpath(home)).parent
    if not alone and folder.exists() and not os.access(folder, os.W_OK):
        return  # the check that follows says where that leaves the agent ungoverned
    wanted, guard = (
        hook_settings(agent.name, plan.config),
        home_hooks.guard(plan, agent, alone=alone),
    )
    for handler in (h for groups in wanted.values() for g in groups for h in g["hooks"]):
        handler["command"] = f"{guard} {handler['command']}"
    _write(plan, agent, home, wanted, former)
    if not alone and plan.settings(home).changed:
        plan.note(
            f"The hooks in {home} govern {agent.title} when it starts in a subfolder or a "
            "worktree of this project. They do nothing in other projects."
        )


def _write(plan: EditPlan, agent: Agent, path: Path, wanted: JsonObject, former: set[str]) -> None:
    file = plan.settings(path)
    # Codex knows a hook by its place, so an outdated one is replaced where it stands.
    for hook in [*installed(plan, agent, path), *(h for h in hooks_in(file) if h.config in former)]:
        groups = file.items("hooks", hook.event)
        for group in wanted.get(hook.event, ()):
            if group not in groups and len(hook.group.get("hooks", ())) <= 1:
                file.swap(hook.keys[:2], hook.group, group)
    remove(plan, agent, path, keep=wanted)
    for event, groups in wanted.items():
        for group in groups:
            file.add(["hooks", event], group)
    if agent is CODEX:
        _trust(plan, path)


def remove(plan: EditPlan, agent: Agent, path: Path, keep: JsonObject | None = None) -> None:
    file = plan.settings(path)
    for hook in reversed(installed(plan, agent, path)):
        if hook.group in (keep or {}).get(hook.event, ()):
            continue
        if len(hook.group.get("hooks", ())) > 1:
            file.discard(hook.keys[:-1], hook.handler)
        else:
            file.discard(hook.keys[:2], hook.group)


def _why_not_in_project(plan: EditPlan, agent: Agent) -> str | None:
    if plan.is_shared(project := agent.hooks_file(plan.root)):
        return f"git tracks {plan.shown(project)}, and hooks name paths on this machine"
    if agent is CODEX and main_checkout(plan.root):
        return "Codex reads no hooks from a linked worktree"
    if agent is CODEX and not hook_hashes.trusts_project(plan):
        return "Codex does not trust this project, and trusting it would loosen Codex's sandbox"
    return None


def _trust(plan: EditPlan, path: Path) -> None:
    config = hook_hashes.user_config(plan)
    for hook in installed(plan, CODEX, path):
        keys = codex_state(path, hook)
        trusted = hook_hashes.hook_hash(hook.event, hook.group, hook.handler)
        if config.get(*keys, "trusted_hash") != trusted:
            config.put(keys, {"trusted_hash": trusted})
            plan.note(f"Codex skips hooks that it does not trust, so {config.path} trusts these.")


def distrust(plan: EditPlan, path: Path, before: SettingsFile) -> None:
    """Another project's removal may have moved these hooks from where their receipt has them."""
    config = hook_hashes.user_config(plan)
    left = [hook.handler for hook in hooks_in(plan.settings(path))]
    for hook in hooks_in(before):
        if hook.handler not in left:
            config.delete(codex_state(path, hook))


def retrust_moved(plan: EditPlan, path: Path, before: SettingsFile) -> None:
    """Codex knows a hook by its place in the file, so those behind a removed one lose its trust."""
    config, after = hook_hashes.user_config(plan), plan.settings(path)
    for event in after.table("hooks"):
        old = before.items("hooks", event)
        for now, group in enumerate(after.items("hooks", event)):
            if group not in old or (was := old.index(group)) == now:
                continue
            for at in range(len(after.items("hooks", event, now, "hooks"))):
                if state := config.get(*(keys := hook_hashes.state_keys(path, event, was, at))):
                    config.delete(keys)
                    config.put(hook_hashes.state_keys(path, event, now, at), state)


def codex_state(path: Path, hook: Hook) -> tuple[str, str, str]:
    return hook_hashes.state_keys(path, hook.event, int(hook.keys[2]), int(hook.keys[-1]))
