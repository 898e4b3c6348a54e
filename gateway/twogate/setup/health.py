"""Whether an agent would really run its hooks. An agent that skips one runs the tool unchecked."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from twogate.agents.setup import AgentSetup, Fault, Hook
from twogate.config.folders import launcher_path
from twogate.setup import hooks
from twogate.setup.receipts import Receipt


def governing_file(agent: AgentSetup, start: Path) -> Path | None:
    """The file whose hooks govern an agent that starts there, if any does."""
    project, *at_home = hooks.hook_files(agent)
    if hooks.installed(agent, project) and (
        agent.plan.for_user or agent.reads_project_hooks(start)
    ):
        return project
    for path in at_home:
        for hook in hooks.installed(agent, path):
            if hooks.is_guard(hook.command) or start.is_relative_to(agent.plan.root):
                return path
    return None


def may_be_set_up(agent: AgentSetup) -> bool:
    """Whether there is any trace of `init` for this agent.

    Nothing is parsed, so that the broken settings of an agent that is not in use fail nothing.
    """
    files = [path for path in hooks.hook_files(agent) if os.access(path, os.R_OK)]
    sign = f"hook {agent.name} --user".encode() if agent.plan.for_user else b"twogate"
    named = any(sign in path.read_bytes().replace(b"\0", b"") for path in files)
    return named or bool(Receipt(agent.plan.config, agent.name).files)


def faults(agent: AgentSetup, start: Path) -> Iterator[Fault]:
    """Each reason why an agent that starts there would not run its hooks."""
    again = agent.init_advice(start)
    files = {path: hooks.installed(agent, path) for path in hooks.hook_files(agent)}
    at_home = [hook.command for hook in files.get(agent.home_hooks_file, ())]
    if not files[agent.hooks_file] and all(
        hooks.leaves_to(agent.hooks_file, command) for command in at_home
    ):
        if at_home or Receipt(agent.plan.config, agent.name).files:
            yield Fault("hooks_missing", "the hooks that `init` installed are gone", again)
        return
    files = {path: found for path, found in files.items() if found}
    if why := next(filter(None, (_outdated(agent, found) for found in files.values())), None):
        yield Fault("hooks_outdated", why, again)
    elif other := _former_config(agent, files.get(agent.hooks_file, [])):
        detail = f"the hooks were written for {other}, which has no force here"
        yield Fault("hooks_outdated", detail, again, certain=False)
    for path, found in files.items():
        yield from agent.file_faults(path, found, start)
    every = [hook for found in files.values() for hook in found]
    if switched_off := list(agent.switch_faults(every, start)):
        yield from switched_off
        return
    yield from agent.trust_faults(start)
    if not governing_file(agent, start) and not hooks.for_user(agent):
        yield agent.out_of_reach_fault(start)
    elif hooks.are_needed_at_home(agent) and not any(map(hooks.is_guard, at_home)):
        detail = f"{agent.title} has no hooks in some subfolders or worktrees of this project"
        remedy = f"{again}; it must be able to write {agent.home_hooks_file}."
        yield Fault("hooks_elsewhere", detail, remedy, certain=False)


def _former_config(agent: AgentSetup, found: list[Hook]) -> str | None:
    own = os.path.realpath(agent.plan.config)
    return next((h.config for h in found if h.config and os.path.realpath(h.config) != own), None)


def _outdated(agent: AgentSetup, found: list[Hook]) -> str | None:
    """How these hooks differ from those that `init` would write now, if that matters."""
    for hook in found:
        # `init` writes the launcher after this check, and `doctor` has one of its own for it.
        if hook.words[0] != str(launcher_path()) and not shutil.which(hook.words[0]):
            return f"a hook runs {hook.words[0]}, which is not there"
    for event, (group,) in agent.hook_settings().items():
        wanted = group.get("hooks", [group])[0]
        present = [
            h for h in found if h.event == event and h.group.get("matcher") in (None, "", "*")
        ]
        if not present:
            return f"there is no hook for every {event}"
        for key in wanted.keys() - {"command"}:
            if all(hook.handler.get(key) != wanted[key] for hook in present):
                return f"the hook for {event} lacks `{key}: {json.dumps(wanted[key])}`"
    return None
