"""Tells whether Claude Code's own prompt can stand in for an approval."""

import re
from typing import Any

from twogate.agents.claude import settings
from twogate.agents.claude.delegation import subagents_named
from twogate.agents.events import Event
from twogate.agents.settings_files import dig, flag_values, read_or_empty

_PROMPTING_MODES = ("", "default", "manual", "acceptEdits", "plan", "auto")
_ATTENDED = ("", "cli", "claude-vscode", "claude-desktop")
"""Ways to start Claude Code in which it shows its prompts itself. An SDK's host need not."""


def can_prompt(event: Event) -> bool:
    """Whether an `ask` is certain to reach a person."""
    if event.text("permission_mode") not in _PROMPTING_MODES:
        return False
    entrypoint = event.env.get("CLAUDE_CODE_ENTRYPOINT", "")
    # `claude -p` denies whatever it would prompt for, unless the user has named a tool that asks.
    is_relayed = entrypoint == "sdk-cli" and any(
        flag_values(event.argv, "--permission-prompt-tool")
    )
    return (is_relayed or entrypoint in _ATTENDED) and not _hook_may_answer(event)


def _hook_may_answer(event: Event) -> bool:
    """Another hook can say yes in the user's place, and Twogate would never learn of it."""
    subagent = event.text("agent_type")
    for definition in subagents_named(event, subagent) if subagent else ():
        if "PermissionRequest" in (definition.field("hooks") or ""):
            return True
    holders = settings.in_force(event)
    for folder in settings.plugin_folders(event):
        own = dig(read_or_empty(folder / ".claude-plugin/plugin.json"), "hooks")
        for each in (*(own if isinstance(own, list) else [own]), "hooks/hooks.json"):
            is_file = isinstance(each, str)
            holders += [read_or_empty(folder / each)] if is_file else [each, {"hooks": each}]
    for holder in holders:
        groups = dig(holder, "hooks", "PermissionRequest")
        for group in groups if isinstance(groups, list) else ():
            hooks = dig(group, "hooks") if _may_match(dig(group, "matcher"), event.tool) else None
            # Claude Code does not wait for an asynchronous one, such as a notification.
            if isinstance(hooks, list) and any(dig(hook, "async") is not True for hook in hooks):
                return True
    return False


def _may_match(matcher: Any, tool: str) -> bool:
    """Only a plain list of other tools' names is sure to leave this one out."""
    if not isinstance(matcher, str) or not re.fullmatch(r"[\w|]+", matcher):
        return True
    return tool in matcher.split("|")
