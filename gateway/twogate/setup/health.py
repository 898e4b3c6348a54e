"""Whether an agent would really run the hooks. All of them run the tool if it would not."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twogate.agents.codex import hook_hashes
from twogate.agents.registration import hook_settings
from twogate.config.documents import SettingsFile
from twogate.config.edit_plan import EditPlan
from twogate.setup import home_hooks, hooks, layers
from twogate.setup.agents import CLAUDE, CODEX, CURSOR, GEMINI, Agent
from twogate.setup.receipts import Receipt

SKILL_SHELL = "disableSkillShellExecution"
_OFF_SWITCHES = {
    "claude": ((("disableAllHooks",), True),),
    "codex": (
        (("features", "hooks"), False),
        (("features", "codex_hooks"), False),
        (("allow_managed_hooks_only",), True),
    ),
    "gemini": ((("hooksConfig", "enabled"), False),),
}
_OFF_VARIABLES = ("CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SIMPLE")


@dataclass(frozen=True)
class Fault:
    cause: str
    detail: str
    remedy: str
    certain: bool = True


def hooks_file(plan: EditPlan, agent: Agent, start: Path | None = None) -> Path | None:
    """The file whose hooks govern an agent that starts there, or else in the project's folder."""
    start = start or plan.root
    project, *home = hooks.hook_files(plan, agent)
    if hooks.installed(plan, agent, project) and home_hooks.reads_project_hooks(plan, agent, start):
        return project
    for hook in hooks.installed(plan, agent, home[0]) if home else ():
        if home_hooks.is_guard(hook.handler["command"]) or start.is_relative_to(plan.root):
            return home[0]
    return None


def may_be_set_up(plan: EditPlan, agent: Agent) -> bool:
    """Told without parsing, so that the broken settings of an agent not in use fail nothing."""
    files = [path for path in hooks.hook_files(plan, agent) if os.access(path, os.R_OK)]
    named = any(b"twogate" in path.read_bytes().replace(b"\0", b"") for path in files)
    return named or bool(Receipt(plan.config, agent.name).files)


def faults(plan: EditPlan, agent: Agent, start: Path | None = None) -> Iterator[Fault]:
    """For an agent that starts in `start`, or else in the project's folder."""
    start = start or plan.root
    again = f"Run: twogate init {agent.name}"
    again += f" --config {shlex.quote(str(plan.config))}" * (start != plan.root)
    files = {path: hooks.installed(plan, agent, path) for path in hooks.hook_files(plan, agent)}
    project, at_home = agent.hooks_file(plan.root), files.get(agent.home_hooks_file, [])
    commands = [hook.handler["command"] for hook in at_home]
    if not files[project] and all(home_hooks.leaves_to(project, each) for each in commands):
        if commands or Receipt(plan.config, agent.name).files:
            yield Fault("hooks_missing", "the hooks that `init` installed are gone", again)
        return
    files = {path: found for path, found in files.items() if found}
    if why := next(filter(None, (_outdated(plan, agent, each) for each in files.values())), None):
        yield Fault("hooks_outdated", why, again)
    for path, found in files.items():
        yield from _unreadable(agent, plan.settings(path))
        if agent is CODEX:
            yield from _codex_trust(plan, path, found, again)
    every = [hook for found in files.values() for hook in found]
    if switched_off := list(_switched_off(plan, agent, start, every)):
        yield from switched_off
        return
    if agent is GEMINI:
        yield from _gemini_trust(plan, start)
    if not hooks_file(plan, agent, start):
        detail = f"{agent.title} has no hooks when it starts in {start}"
        if agent is CURSOR:  # whose terminal may be in a subfolder of the folder that is open
            remedy = f"Open {plan.root} in Cursor, or run here: twogate init cursor"
            yield Fault("hooks_elsewhere", detail, remedy, not start.is_relative_to(plan.root))
        else:
            yield Fault("hooks_elsewhere", detail, again)
    elif home_hooks.needs_home_hooks(plan, agent) and not any(map(home_hooks.is_guard, commands)):
        detail = f"{agent.title} has no hooks in some subfolders or worktrees of this project"
        remedy = f"{again}; it must be able to write {agent.home_hooks_file}."
        yield Fault("hooks_elsewhere", detail, remedy, certain=False)


def unhooked_commands(plan: EditPlan, agent: Agent, start: Path | None = None) -> Iterator[Fault]:
    """What the agent would run with no tool call, and so with no hook."""
    start = start or plan.root
    if agent is CLAUDE:
        value, path = layers.deciding(layers.in_force(plan, agent, start), SKILL_SHELL)
        if value is not True:
            detail = "a !`command` in a skill or a custom command runs with no hook and no sandbox"
            local = agent.hooks_file(layers.claude_top(start))
            remedy = f"Set `{SKILL_SHELL}` to true in {path or local}."
            is_set = plan.settings(agent.hooks_file(plan.root)).get(SKILL_SHELL) is True
            if not is_set:
                remedy = f"In {plan.root}, run: twogate init claude"
            yield Fault("unhooked_commands", detail, remedy, certain=not is_set or bool(path))
    if agent is GEMINI:
        folders = (agent.home, agent.folder(start), *agent.home.glob("extensions/*"))
        files = (path for folder in folders for path in folder.glob("commands/**/*.toml"))
        readable = (path for path in files if path.is_file() and os.access(path, os.R_OK))
        if names := sorted(plan.shown(path) for path in readable if b"!{" in path.read_bytes()):
            detail = "when you type these commands, their !{...} runs with no hook: "
            remedy = "Gemini CLI has no switch for that. Have the prompt ask the model to run it."
            yield Fault("unhooked_commands", detail + ", ".join(names), remedy, certain=False)


def _outdated(plan: EditPlan, agent: Agent, found: list[hooks.Hook]) -> str | None:
    for hook in found:
        if not shutil.which(hook.words[0]):
            return f"a hook runs {hook.words[0]}, which is not there"
        if hook.config and os.path.realpath(hook.config) != os.path.realpath(plan.config):
            return f"a hook names another config, {hook.config}"
        if hook.config and not (plan.config.exists() or plan.document(plan.config).changed):
            return (
                f"the hooks refuse every call, since {plan.config} is not there; "
                f"`twogate init {agent.name} --remove` takes them out"
            )
    for event, (group, *_) in hook_settings(agent.name, plan.config).items():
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


def _unreadable(agent: Agent, file: SettingsFile) -> Iterator[Fault]:
    """Twogate reads more forms of a file than the agents do."""
    try:
        text = file.encoded.decode("utf-8-sig" if agent is CLAUDE else "utf-8")
        json.loads(_without_comments(text) if agent is GEMINI else text)
    except ValueError:
        takes = "last commas" if agent is GEMINI else "comments or last commas"
        yield Fault(
            "hooks_unreadable",
            f"{agent.title} cannot read {file.path}, and so ignores all of it",
            f"Save it as UTF-8 with no byte-order mark, and with no {takes}.",
            certain=agent in (CLAUDE, CODEX, GEMINI),
        )


def _without_comments(text: str) -> str:
    token = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.S)
    return token.sub(lambda found: found[1] or " ", text)


def _switches(plan: EditPlan, agent: Agent, files: list[SettingsFile]) -> Iterator[str]:
    for keys, off in _OFF_SWITCHES.get(agent.name, ()):
        value, path = layers.deciding(files, *keys)
        if value is off:
            yield f"`{'.'.join(keys)}` in {path}"
    if agent is not CLAUDE:
        return
    for key in ("allowManagedHooksOnly", "strictPluginOnlyCustomization"):
        value, path = layers.deciding(layers.managed(plan, agent), key)
        if value is True or (isinstance(value, list) and "hooks" in value):
            yield f"`{key}` in {path}"
    for name in _OFF_VARIABLES:
        value, path = layers.deciding(files, "env", name)
        if str(value or os.environ.get(name)).lower() in ("1", "true", "yes", "on"):
            yield f"{name} in {path or 'the environment'}"


def _switched_off(
    plan: EditPlan, agent: Agent, start: Path, found: list[hooks.Hook]
) -> Iterator[Fault]:
    files = layers.in_force(plan, agent, start)
    for switch in _switches(plan, agent, files):
        yield Fault("hooks_off", f"{switch} switches the hooks off", "Remove that setting.")
    names: list[Any] = [hook.handler.get("name") or hook.handler["command"] for hook in found]
    for file in files:
        if any(name in file.items("hooksConfig", "disabled") for name in names):
            detail = f"`hooksConfig.disabled` in {file.path} lists Twogate's hook"
            yield Fault("hooks_off", detail, "Take it off that list.")


def _codex_trust(
    plan: EditPlan, path: Path, found: list[hooks.Hook], again: str
) -> Iterator[Fault]:
    if path != CODEX.home_hooks_file and not hook_hashes.trusts_project(plan):
        yield Fault(
            "hooks_untrusted", "Codex does not trust this project, so skips its hooks", again
        )
    config = hook_hashes.user_config(plan)
    states = [(hook, config.table(*hooks.codex_state(path, hook))) for hook in found]
    if untrusted := [
        hook.event
        for hook, state in states
        if state.get("trusted_hash") != hook_hashes.hook_hash(hook.event, hook.group, hook.handler)
    ]:
        detail = f"Codex does not trust, and silently skips: {', '.join(untrusted)}"
        yield Fault("hooks_untrusted", detail, f"{again}, or trust them under /hooks in Codex.")
    if off := [hook.event for hook, state in states if state.get("enabled") is False]:
        detail = f"switched off in {config.path}: {', '.join(off)}"
        yield Fault("hooks_off", detail, "Switch them on under /hooks in Codex.")


def _gemini_trust(plan: EditPlan, start: Path) -> Iterator[Fault]:
    if not (trusted := layers.is_trusted(plan, GEMINI, start)):
        yield Fault(
            "hooks_untrusted",
            "Gemini CLI runs hooks only in a folder that you trust",
            "Trust it when Gemini CLI asks, or with /permissions.",
            certain=trusted is False,
        )
