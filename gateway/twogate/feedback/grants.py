"""The `twogate allow` that would end a prompt."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath

from twogate.model import Action

_RUNS_ANYTHING = re.compile(
    r"(ba|da|z|k|mk|a|t?c|fi)?sh|busybox|pwsh|powershell|cmd|(python|pypy|perl|ruby|php|lua)[\d.]*"
    r"|node(js)?|deno|bunx?|tsx|ts-node|java|R|Rscript|tclsh|osascript|[gmn]?awk|sed|find|git"
    r"|npx|npm|pnpm|yarn|uvx?|pipx|poetry|pipenv|pdm|hatch|conda|bundle|docker|podman|kubectl|ssh"
    r"|env|eval|exec|source|xargs|sudo|su|doas|nohup|watch|parallel"
)
_LEADS_TO_A_PROGRAM = ("run", "exec", "eval", "dlx", "x", "tool")


def runs_anything(words: Sequence[str]) -> bool:
    """Whether a command that starts with these words can be made to run any code."""
    open_ended = all(word.startswith("-") or word in _LEADS_TO_A_PROGRAM for word in words[1:])
    return open_ended and _RUNS_ANYTHING.fullmatch(os.path.basename(words[0])) is not None


def grant_option(action: Action) -> list[str] | None:
    """The arguments of a `twogate allow` for this action, if a narrow one exists."""
    facts = action.facts
    match action.kind:
        case "exec":
            words = [facts["program"], *facts["argv"][1:]]
            return None if runs_anything(words) else [shlex.join(words)]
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
