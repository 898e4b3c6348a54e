"""Putting Twogate's hooks in an agent's settings, and finding them there."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from twogate.entrances.hooks.registration import hook_settings, is_twogate_hook
from twogate.errors import UsageError
from twogate.model import JsonObject
from twogate.setup import codex
from twogate.setup.agents import CODEX, CURSOR, GEMINI, Agent
from twogate.setup.documents import Tree
from twogate.setup.plan import Plan

# A hook in the home folder is run in every project. This lets it act in one alone.
_ONLY_BELOW = 'case "$(pwd -P)/" in "$0"/*) exec "$@";; esac; cat >/dev/null'


@dataclass(frozen=True)
class Hook:
    event: str
    keys: tuple[str | int, ...]
    group: JsonObject
    handler: JsonObject

    @property
    def words(self) -> list[str]:
        """The command, less what keeps it to one project."""
        words = shlex.split(self.handler["command"])
        return words[4:] if words[2:3] == [_ONLY_BELOW] else words

    @property
    def config(self) -> str | None:
        words = self.words
        return words[words.index("--config") + 1] if "--config" in words[:-1] else None


def hooks_in(file: Tree) -> Iterator[Hook]:
    for event in file.table("hooks"):
        for at, group in enumerate(file.items("hooks", event)):
            keys = ("hooks", event, at)
            inner = enumerate(file.items(*keys, "hooks"))
            for place, handler in [(keys, group), *(((*keys, "hooks", n), h) for n, h in inner)]:
                command = handler.get("command") if isinstance(handler, dict) else None
                if isinstance(command, str) and is_twogate_hook(command):
                    yield Hook(event, place, group, handler)


def installed(plan: Plan, agent: Agent, path: Path) -> list[Hook]:
    """The hooks in that file that are this project's. One that was moved names another config."""
    in_project = path == agent.hooks_file(plan.root)
    return [
        hook
        for hook in hooks_in(plan.tree(path))
        if in_project
        or (hook.config and os.path.realpath(hook.config) == str(plan.config.resolve()))
    ]


def hook_files(plan: Plan, agent: Agent) -> list[Path]:
    project = agent.hooks_file(plan.root)
    return [project, agent.home_hooks_file] if agent in (CODEX, GEMINI) else [project]


def install(plan: Plan, agent: Agent) -> None:
    file = plan.tree(path := _choose_file(plan, agent))
    wanted = hook_settings(agent.name, plan.config)
    if path == agent.home_hooks_file:
        for handler in (h for groups in wanted.values() for g in groups for h in g["hooks"]):
            guard = shlex.join(["/bin/sh", "-c", _ONLY_BELOW, str(plan.root)])
            handler["command"] = f"{guard} {handler['command']}"
        if not plan.is_shared(earlier := agent.hooks_file(plan.root)):
            remove(plan, agent, earlier)
    else:
        plan.keep_out_of_git(path)
    if agent is CURSOR and file.get("version") is None:
        file.put(["version"], 1)
    remove(plan, agent, path, keep=wanted)
    for event, groups in wanted.items():
        for group in groups:
            file.add(["hooks", event], group)
    if agent is CODEX:
        _trust(plan, path)


def remove(plan: Plan, agent: Agent, path: Path, keep: JsonObject | None = None) -> None:
    file = plan.tree(path)
    for hook in reversed(installed(plan, agent, path)):
        if hook.group in (keep or {}).get(hook.event, ()):
            continue
        if len(hook.group.get("hooks", ())) > 1:
            file.discard(hook.keys[:-1], hook.handler)
        else:
            file.discard(hook.keys[:2], hook.group)


def _choose_file(plan: Plan, agent: Agent) -> Path:
    project, *home = hook_files(plan, agent)
    if home and installed(plan, agent, home[0]):
        return home[0]
    if plan.is_shared(project):
        why = f"git tracks {plan.shown(project)}, and hooks name paths on this machine"
    elif agent is CODEX and not codex.trusts_project(plan):
        why = "Codex does not trust this project, and trusting it would loosen Codex's sandbox"
    else:
        return project
    if not home:
        untrack = shlex.join(["git", "rm", "--cached", plan.shown(project)])
        raise UsageError(f"{why}. Nothing was changed. To stop tracking it: {untrack}")
    plan.note(f"The hooks go in {home[0]}, since {why}. They act only inside {plan.root}.")
    return home[0]


def _trust(plan: Plan, path: Path) -> None:
    config = codex.user_config(plan)
    for hook in installed(plan, CODEX, path):
        keys = codex_state(path, hook)
        trusted = codex.hook_hash(hook.event, hook.group, hook.handler)
        if config.get(*keys, "trusted_hash") != trusted:
            config.put(keys, {"trusted_hash": trusted})
            plan.note(f"Codex skips hooks that it does not trust, so {config.path} trusts these.")


def distrust(plan: Plan, path: Path, before: Tree) -> None:
    """Another project's removal may have moved these hooks from where their receipt has them."""
    config = codex.user_config(plan)
    left = [hook.handler for hook in hooks_in(plan.tree(path))]
    for hook in hooks_in(before):
        if hook.handler not in left:
            config.delete(codex_state(path, hook))


def retrust_moved(plan: Plan, path: Path, before: Tree) -> None:
    """Codex knows a hook by its place in the file, so those behind a removed one lose its trust."""
    config, after = codex.user_config(plan), plan.tree(path)
    for event in after.table("hooks"):
        old = before.items("hooks", event)
        for now, group in enumerate(after.items("hooks", event)):
            if group not in old or (was := old.index(group)) == now:
                continue
            for at in range(len(after.items("hooks", event, now, "hooks"))):
                if state := config.get(*(keys := codex.state_keys(path, event, was, at))):
                    config.delete(keys)
                    config.put(codex.state_keys(path, event, now, at), state)


def codex_state(path: Path, hook: Hook) -> tuple[str, str, str]:
    return codex.state_keys(path, hook.event, int(hook.keys[2]), int(hook.keys[-1]))
