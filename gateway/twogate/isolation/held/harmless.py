"""Decides whether a change among an agent's settings is only one to its instructions.

Instructions are no more dangerous there than in the project's other files. Whatever might run a
program, change a permission or attach a file from elsewhere is not harmless, and nor is any file
of a kind that is not known.
"""

import os
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from twogate.isolation.agent_folders import AGENT_NAMES
from twogate.isolation.held.tree import Content

_INSTRUCTIONS = (".md", ".mdc", ".txt")
_RUNS_SHELL = re.compile(r"!`|```!|!\{")
_MENTION = re.compile(r"(?<![\w`])@[\"']?([\w~./\\][^\s\"'`]*)")
_PLAIN_KEYS = (
    "name|description|when_to_use|argument-hint|model|color|effort|license|version|author|tags"
    "|globs|paths|alwaysApply"
)
# A key that only describes, with the block or the list below it. Agents read front matter more
# loosely than YAML, so an indented line that looks like a setting counts as one.
_PLAIN_SETTING = re.compile(
    rf"^(?:{_PLAIN_KEYS}):(?: +[^\n]*)?\n(?:(?: +(?![\w\"' -]*(?:hook|tool|permission|mcp)"
    rf"[\w\"' -]*:)[^\n]*|- [^\n:]*)?\n)*",
    re.M | re.I,
)


def is_harmless(
    named: str, old: Content | None, new: Content | None, is_open: Callable[[str], bool]
) -> bool:
    """`named` is the file's path from the project. `is_open` says if a mention may be attached."""
    path = PurePosixPath(named)
    if path.parts[0] not in AGENT_NAMES or "hooks" in path.parts:
        return False
    if len(path.parts) == 1:  # a list of servers, which starts none once it has gone
        return new is None
    if path.suffix not in _INSTRUCTIONS or any(each and each.kind != "file" for each in (old, new)):
        return False
    if any(not is_open(os.path.expanduser(m)) for m in _mentions(new) - _mentions(old)):
        return False
    return _active_part(old) == _active_part(new)


def _text(content: Content | None) -> str:
    return content.data.decode("utf-8-sig", "replace").replace("\r\n", "\n") if content else ""


def _mentions(content: Content | None) -> set[str]:
    found = _MENTION.findall(_text(content))
    return {each for mention in found for each in (mention, mention.rstrip(".,;:!?)"))}


def _active_part(content: Content | None) -> str:
    """Return all that an agent might act on rather than only read."""
    text = _text(content)
    if _RUNS_SHELL.search(text) or re.search(r"[\0\r\x85\u2028\u2029]", text):
        return text
    if not text.lstrip().startswith("---"):
        return ""
    if not (front := re.match(r"---\n(.*?\n)?---(?:\n|\Z)", text, re.S)):
        return text
    return _PLAIN_SETTING.sub("", front[1] or "").strip()
