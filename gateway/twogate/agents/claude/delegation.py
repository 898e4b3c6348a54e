"""What a skill, a subagent or a message sets off that no later hook will report."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.agents.definitions import Definition, skills_named, subagents_named
from twogate.agents.dialect import loosely
from twogate.agents.events import Event
from twogate.agents.launch_flags import flag_values
from twogate.agents.settings_files import dig
from twogate.entrances.hooks.agent_settings import runs_skill_commands
from twogate.errors import InputError
from twogate.model import Action

_COMMANDS = (re.compile(r"```!(.*?)```", re.S), re.compile(r"(?<!\S)!`([^`]+)`"))
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')
_PLACEHOLDER = re.compile(r"\$(?:ARGUMENTS\[\d+\]|\w+)")
_OTHER_SESSION = re.compile(r"[:/]|\[\w+\]|^(session|cse)_")
_REMOTE = Action("opaque", {"why": "the subagent runs on another machine, beyond these hooks"})


def _opaque(why: str) -> Action:
    return Action("opaque", {"why": why})


def skill_actions(event: Event, paths: Paths) -> Iterator[Action]:
    return _skill(event, paths, event.text("tool_input", "skill"), event.text("tool_input", "args"))


def _skill(event: Event, paths: Paths, name: str, arguments: str = "") -> Iterator[Action]:
    """Claude Code runs a skill's commands, and attaches the files that it mentions, by itself."""
    name, runs_commands = name.strip().removeprefix("/"), runs_skill_commands(event)
    try:
        skills = skills_named(event, name)
    except InputError:
        skills = None
    # A plain name that no file has is one of Claude Code's own skills.
    if runs_commands and (skills is None or (not skills and ":" in name)):
        yield _opaque("the skill's file was not found, and it may run commands")
    for skill in skills or ():
        text = skill.text.replace("${CLAUDE_SKILL_DIR}", str(skill.path.parent))
        text = text.replace("${CLAUDE_PROJECT_DIR}", event.root)
        if runs_commands:
            for command in (each for form in _COMMANDS for each in form.findall(text)):
                yield from _command_actions(event, paths, skill, command.strip(), arguments)
        if skill.field("hooks") is not None:
            yield _opaque("the skill adds hooks, which run outside any sandbox")
        yield from _mentions(event, paths, text, arguments)
        if skill.field("context") and (helper := skill.field("agent")):
            yield from _where_it_runs(event, helper.strip("\"'"))


def _command_actions(
    event: Event, paths: Paths, skill: Definition, command: str, arguments: str
) -> Iterator[Action]:
    if skill.field("shell") not in (None, "bash"):
        yield _opaque("only bash commands can be followed")
        return
    if arguments and re.search(
        r"\$\w" if skill.field("arguments") else r"\$(\d|ARGUMENTS\[)", command
    ):
        yield _opaque("the skill puts some of its arguments into a command")
    yield from command_actions(command.replace("$ARGUMENTS", arguments), paths, event.cwd)


def _mentions(event: Event, paths: Paths, text: str, arguments: str) -> Iterator[Action]:
    """Skills commonly mention their own files, outside the project. Those need no permission."""
    words = [arguments, *(word.strip("\"'") for word in arguments.split())] if arguments else []
    for quoted, bare in _MENTION.findall(text):
        written = quoted or bare
        filled = [_PLACEHOLDER.sub(word.replace("\\", "\\\\"), written) for word in words]
        for name in dict.fromkeys((written, *filled)):
            for spelling in dict.fromkeys((name, re.sub(r"\W+$", "", name))):
                if os.path.exists(path := os.path.join(event.cwd, os.path.expanduser(spelling))):
                    read = paths.action("read", path)
                    if name != written or read.facts["secret"] or read.facts["in_workspace"]:
                        yield read


def schedule_actions(event: Event, paths: Paths) -> Iterator[Action]:
    """A scheduled prompt comes back as if the user had typed it."""
    if event.arguments.get("durable") in (True, "true"):
        yield _opaque("the prompt is saved, and will run in later sessions")
    prompt = event.text("tool_input", "prompt")
    for found in re.finditer(r"(?<!\S)/([\w:.-]+)(?!\S)", prompt):
        if prompt.lstrip().startswith("/"):
            yield from _skill(event, paths, found[1], prompt[found.end() :].strip())
    for quoted, bare in _MENTION.findall(prompt):
        yield from _mentions(event, paths, '@"$1"', quoted or bare)


def subagent_actions(event: Event, paths: Paths) -> Iterator[Action]:
    if event.arguments.get("isolation") not in (None, "worktree"):
        yield _REMOTE
    name = event.text("tool_input", "subagent_type") or event.text("tool_input", "agent_name")
    yield from _where_it_runs(event, name)
    if name and event.agent == "claude":
        listed = " ".join(each.field("skills") or "" for each in _subagents(event, name))
        for skill in re.findall(r"\w[\w:./-]*", listed):
            yield from _skill(event, paths, skill)


def _where_it_runs(event: Event, name: str) -> Iterator[Action]:
    for each in _subagents(event, name) if name else ():
        is_remote = "remote" in (each.field("isolation") or "")
        if is_remote or any(each.field(f"agent_card_{form}") for form in ("url", "json")):
            yield _REMOTE


def _subagents(event: Event, name: str) -> list[Definition]:
    found = subagents_named(event, name)
    for given in flag_values(event.argv, "--agents"):
        if isinstance(fields := dig(loosely(os.fsencode(given)), name), dict):
            header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
            found.append(Definition(Path(name), f"---\n{header}---"))
    return found


def is_own_subagent(event: Event) -> bool:
    """Whether Claude Code's message stays in this session."""
    to = event.text("tool_input", "to")
    folder = os.path.splitext(event.text("transcript_path"))[0]
    return to == "main" or (to.isalnum() and os.path.exists(f"{folder}/subagents/agent-{to}.jsonl"))


def message_actions(event: Event, _: Paths) -> Iterator[Action]:
    """A bare name may be a teammate's, and is left to Claude Code's own check."""
    if _OTHER_SESSION.search(event.text("tool_input", "to")):
        yield _opaque("the message sets another session to work, which these hooks may not govern")
