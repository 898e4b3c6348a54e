"""Finds what a skill, a subagent or a message sets off that no later hook will report."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.agents.claude import settings
from twogate.agents.definitions import (
    Definition,
    files_below,
    read_definitions,
    remote_actions,
    subagent_name,
)
from twogate.agents.events import Event
from twogate.agents.settings_files import dig, first_setting, flag_values
from twogate.agents.tools import opaque
from twogate.errors import InputError
from twogate.formats import lenient_json
from twogate.model import Action

_COMMANDS = (re.compile(r"```!(.*?)```", re.S), re.compile(r"(?<!\S)!`([^`]+)`"))
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')
_PLACEHOLDER = re.compile(r"\$(?:ARGUMENTS\[\d+\]|\w+)")
_OTHER_SESSION = re.compile(r"[:/]|\[\w+\]|^(session|cse)_")


def skill_actions(event: Event, paths: Paths) -> Iterator[Action]:
    return _skill(event, paths, event.text("tool_input", "skill"), event.text("tool_input", "args"))


def _skill(event: Event, paths: Paths, name: str, arguments: str = "") -> Iterator[Action]:
    """Claude Code runs a skill's commands, and attaches the files that it mentions, by itself."""
    name = name.strip().removeprefix("/")
    is_off = first_setting(settings.in_force(event), "disableSkillShellExecution")
    runs_commands = is_off is not True
    try:
        skills = _skills_named(event, name)
    except InputError:
        skills = None
    # A plain name that no file has is one of Claude Code's own skills.
    if runs_commands and (skills is None or (not skills and ":" in name)):
        yield opaque("the skill's file was not found, and it may run commands")
    for skill in skills or ():
        text = skill.text.replace("${CLAUDE_SKILL_DIR}", str(skill.path.parent))
        text = text.replace("${CLAUDE_PROJECT_DIR}", event.root)
        if runs_commands:
            for command in (each for form in _COMMANDS for each in form.findall(text)):
                yield from _command_actions(event, paths, skill, command.strip(), arguments)
        if skill.field("hooks") is not None:
            yield opaque("the skill adds hooks, which run outside any sandbox")
        yield from _mentions(event, paths, text, arguments)
        if skill.field("context") and (subagent := skill.field("agent")):
            yield from remote_actions(_subagents(event, subagent.strip("\"'")))


def _command_actions(
    event: Event, paths: Paths, skill: Definition, command: str, arguments: str
) -> Iterator[Action]:
    if skill.field("shell") not in (None, "bash"):
        yield opaque("only bash commands can be followed")
        return
    placeholder = r"\$\w" if skill.field("arguments") else r"\$(\d|ARGUMENTS\[)"
    if arguments and re.search(placeholder, command):
        yield opaque("the skill puts some of its arguments into a command")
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
    if event.is_set("durable"):
        yield opaque("the prompt is saved, and will run in later sessions")
    prompt = event.text("tool_input", "prompt")
    if prompt.lstrip().startswith("/"):
        for found in re.finditer(r"(?<!\S)/([\w:.-]+)(?!\S)", prompt):
            yield from _skill(event, paths, found[1], prompt[found.end() :].strip())
    for quoted, bare in _MENTION.findall(prompt):
        yield from _mentions(event, paths, '@"$1"', quoted or bare)


def subagent_actions(event: Event, paths: Paths) -> Iterator[Action]:
    """A subagent loads the skills that its definition lists."""
    subagents = _subagents(event, subagent_name(event))
    yield from remote_actions(subagents, event.arguments.get("isolation"))
    listed = " ".join(each.field("skills") or "" for each in subagents)
    for skill in re.findall(r"\w[\w:./-]*", listed):
        yield from _skill(event, paths, skill)


def _subagents(event: Event, name: str) -> list[Definition]:
    """Return the definitions of this name, in files and on the command line."""
    if not name:
        return []
    found = subagents_named(event, name)
    for given in flag_values(event.argv, "--agents"):
        if isinstance(fields := dig(lenient_json.loads(os.fsencode(given)), name), dict):
            header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
            found.append(Definition(Path(name), f"---\n{header}---"))
    return found


def is_own_subagent(event: Event) -> bool:
    to = event.text("tool_input", "to")
    folder = os.path.splitext(event.text("transcript_path"))[0]
    return to == "main" or (to.isalnum() and os.path.exists(f"{folder}/subagents/agent-{to}.jsonl"))


def message_actions(event: Event, _: Paths) -> Iterator[Action]:
    """A bare name may be a teammate's, and is left to Claude Code's own check."""
    if _OTHER_SESSION.search(event.text("tool_input", "to")):
        yield opaque("the message sets another session to work, which these hooks may not govern")


def _skills_named(event: Event, name: str) -> list[Definition]:
    """Several skills may share a name, and any of them may be meant."""
    folders = [*_claude_folders(event), Path(event.root, name.rpartition(":")[0], ".claude")]
    files = files_below(folder / kind for folder in folders for kind in ("skills", "commands"))
    found = _named(name, files)
    if ":" in name or not found:  # a plugin may keep them anywhere in its folder
        found += _named(name, files_below(settings.plugin_folders(event)))
    # Claude Code also loads those of a subfolder, once it has worked there.
    return found or _named(name, (f for f in files_below([event.root]) if "/.claude/" in f))


def subagents_named(event: Event, name: str) -> list[Definition]:
    folders = [each / "agents" for each in _claude_folders(event)]
    plugins = settings.plugin_folders(event) if ":" in name else ()
    return _named(name, files_below([*folders, *plugins]))


def _claude_folders(event: Event) -> list[Path]:
    places = (event.project, Path(event.cwd))
    above = [folder for place in places for folder in (place, *place.parents)]
    holders = dict.fromkeys((settings.MANAGED, *above, *settings.additional_folders(event)))
    return [settings.user_folder(event.env), *(folder / ".claude" for folder in holders)]


def _named(name: str, files: Iterable[str]) -> list[Definition]:
    return [each for each in read_definitions(files) if each.is_named(name)]
