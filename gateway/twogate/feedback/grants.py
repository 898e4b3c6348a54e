"""The `twogate allow` that would end a prompt."""

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath

from twogate.actions.shell.evaluate.messages import holds_a_message, names_a_message
from twogate.model import Action

_RUNS_ANYTHING = re.compile(
    r"(ba|da|z|k|mk|a|t?c|fi)?sh|busybox|pwsh|powershell|cmd|(python|pypy|perl|ruby|php|lua)[\d.]*"
    r"|node(js)?|deno|bunx?|tsx|ts-node|java|R|Rscript|tclsh|osascript|[gmn]?awk|sed|find|git"
    r"|npx|npm|pnpm|yarn|uvx?|pipx|poetry|pipenv|pdm|hatch|conda|bundle|docker|podman|kubectl|ssh"
    r"|env|eval|exec|source|xargs|sudo|su|doas|nohup|watch|parallel"
)
_LEADS_TO_A_PROGRAM = ("run", "exec", "eval", "dlx", "x", "tool")
_MOST_WORDS, _MOST_CHARACTERS = 6, 60
_NAME = re.compile(r"[\w./:@=+,~%-]{1,40}")
_VERB = re.compile(r"[a-z][a-z:-]*")


def runs_anything(words: Sequence[str]) -> bool:
    """Whether a command that starts with these words can be made to run any code."""
    open_ended = all(word.startswith("-") or word in _LEADS_TO_A_PROGRAM for word in words[1:])
    return open_ended and _RUNS_ANYTHING.fullmatch(os.path.basename(words[0])) is not None


def short_command(action: Action) -> list[str] | None:
    """The first words of a command, with no message or other text. None if they run any code."""
    program, arguments = action.facts["program"], action.facts["argv"][1:]

    def is_name(word: str) -> bool:
        is_message = names_a_message(program, word) or holds_a_message(program, word)
        return _NAME.fullmatch(word) is not None and not is_message

    names = list(itertools.takewhile(is_name, arguments[: _MOST_WORDS - 1]))
    least = len(names)
    if names != arguments or len(" ".join(names)) > _MOST_CHARACTERS:
        at = names.index(verb) if (verb := action.facts["subcommand"]) in names else 0
        least = at + len(list(itertools.takewhile(_VERB.fullmatch, names[at : at + 2])))
    choices = ([program, *names[:count]] for count in range(least, len(names) + 1))
    return next((words for words in choices if not runs_anything(words)), None)


def grant_option(action: Action) -> list[str] | None:
    """The arguments of a `twogate allow` for this action, if a narrow one exists."""
    facts = action.facts
    match action.kind:
        case "exec":
            words = short_command(action)
            return words and [shlex.join(words)]
        case "connect":
            return ["--host", facts["host"]]
        case "read" if not (facts["secret"] or facts["in_workspace"]):
            # Whoever reads one header or module goes on to its neighbours.
            path = facts["path"]
            choices = [path] if os.path.isdir(path) else [os.path.dirname(path), path]
            return next((["--read", each] for each in choices if not _holds_home(each)), None)
        case "read" | "write" if not facts["secret"]:
            return [f"--{action.kind}", facts["path"]]
    return None


def _holds_home(path: str) -> bool:
    home = PurePath(os.path.realpath(os.path.expanduser("~")))
    return home.is_relative_to(path) or os.path.dirname(path) == path
