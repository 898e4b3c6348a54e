"""Whether an agent would really run the hooks. All of them run the tool if it would not."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twogate.entrances.hooks.registration import hook_settings
from twogate.setup import codex, hooks
from twogate.setup.agents import CLAUDE, CODEX, GEMINI, Agent, settings_files
from twogate.setup.documents import Tree
from twogate.setup.plan import Plan
from twogate.setup.receipts import Receipt

_MANAGED = {
    "claude": (
        "/etc/claude-code/managed-settings.json",
        "/Library/Application Support/ClaudeCode/managed-settings.json",
    ),
    "codex": ("/etc/codex/managed_config.toml", "/etc/codex/requirements.toml"),
    "gemini": (
        "/etc/gemini-cli/settings.json",
        "/Library/Application Support/GeminiCli/settings.json",
    ),
}
_OFF_SWITCHES = {
    "claude": ((("disableAllHooks",), True), (("allowManagedHooksOnly",), True)),
    "codex": (
        (("features", "hooks"), False),
        (("features", "codex_hooks"), False),
        (("allow_managed_hooks_only",), True),
    ),
    "gemini": ((("hooksConfig", "enabled"), False),),
}


@dataclass(frozen=True)
class Fault:
    cause: str
    detail: str
    remedy: str
    certain: bool = True


def hooks_file(plan: Plan, agent: Agent) -> Path | None:
    """The file that holds this project's hooks."""
    files = reversed(hooks.hook_files(plan, agent))
    return next((path for path in files if hooks.installed(plan, agent, path)), None)


def may_be_set_up(plan: Plan, agent: Agent) -> bool:
    """Told without parsing, so that the broken settings of an agent not in use fail nothing."""
    files = [path for path in hooks.hook_files(plan, agent) if os.access(path, os.R_OK)]
    named = any(b"twogate" in path.read_bytes().replace(b"\0", b"") for path in files)
    return named or bool(Receipt(plan.config, agent.name).files)


def faults(plan: Plan, agent: Agent) -> Iterator[Fault]:
    again = f"Run: twogate init {agent.name}"
    if (path := hooks_file(plan, agent)) is None:
        if Receipt(plan.config, agent.name).files:
            yield Fault("hooks_missing", "the hooks that `init` installed are gone", again)
        return
    found = hooks.installed(plan, agent, path)
    if why := _outdated(plan, agent, found):
        yield Fault("hooks_outdated", why, again)
    yield from _unreadable(agent, plan.tree(path))
    yield from _switched_off(plan, agent, found)
    if agent is CODEX:
        yield from _codex_trust(plan, path, found)
    if agent is GEMINI and path != agent.home_hooks_file:
        yield from _gemini_trust(plan)


def _outdated(plan: Plan, agent: Agent, found: list[hooks.Hook]) -> str | None:
    for hook in found:
        if not shutil.which(hook.words[0]):
            return f"a hook runs {hook.words[0]}, which is not there"
        if hook.config and os.path.realpath(hook.config) != os.path.realpath(plan.config):
            return f"a hook names another config, {hook.config}"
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


def _unreadable(agent: Agent, file: Tree) -> Iterator[Fault]:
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


def _switched_off(plan: Plan, agent: Agent, found: list[hooks.Hook]) -> Iterator[Fault]:
    paths = [*settings_files(agent, plan.root), *map(Path, _MANAGED.get(agent.name, ()))]
    files = [plan.tree(path) for path in paths if os.access(path, os.R_OK) or path in paths[:3]]
    for keys, off in _OFF_SWITCHES.get(agent.name, ()):
        setting = [file for file in files if file.get(*keys) is not None]
        if setting and setting[-1].get(*keys) is off:
            detail = f"`{'.'.join(keys)}` in {setting[-1].path} switches the hooks off"
            yield Fault("hooks_off", detail, "Remove that setting.")
    names: list[Any] = [hook.handler.get("name") or hook.handler["command"] for hook in found]
    for file in files:
        if any(name in file.items("hooksConfig", "disabled") for name in names):
            detail = f"`hooksConfig.disabled` in {file.path} lists Twogate's hook"
            yield Fault("hooks_off", detail, "Take it off that list.")


def _codex_trust(plan: Plan, path: Path, found: list[hooks.Hook]) -> Iterator[Fault]:
    again = "Run: twogate init codex"
    if path != CODEX.home_hooks_file and not codex.trusts_project(plan):
        yield Fault(
            "hooks_untrusted", "Codex does not trust this project, so skips its hooks", again
        )
    config = codex.user_config(plan)
    states = [(hook, config.table(*hooks.codex_state(path, hook))) for hook in found]
    if untrusted := [
        hook.event
        for hook, state in states
        if state.get("trusted_hash") != codex.hook_hash(hook.event, hook.group, hook.handler)
    ]:
        detail = f"Codex does not trust, and silently skips: {', '.join(untrusted)}"
        yield Fault("hooks_untrusted", detail, f"{again}, or trust them under /hooks in Codex.")
    if off := [hook.event for hook, state in states if state.get("enabled") is False]:
        detail = f"switched off in {config.path}: {', '.join(off)}"
        yield Fault("hooks_off", detail, "Switch them on under /hooks in Codex.")


def _gemini_trust(plan: Plan) -> Iterator[Fault]:
    settings = plan.tree(GEMINI.home_hooks_file)
    if (
        os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true"
        or settings.get("security", "folderTrust", "enabled") is False
    ):
        return
    named = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
    folders = plan.tree(Path(named) if named else GEMINI.home / "trustedFolders.json").data
    levels = [
        level
        for folder, level in sorted(folders.items(), key=lambda entry: len(entry[0]))
        if plan.root.is_relative_to(Path(folder).parent if level == "TRUST_PARENT" else folder)
    ]
    if not levels or levels[-1] == "DO_NOT_TRUST":
        yield Fault(
            "hooks_untrusted",
            "Gemini CLI runs a project's hooks only once you trust its folder",
            "Trust it when Gemini CLI asks, or with /permissions.",
            certain=bool(levels),
        )
