"""Guesses which files a script writes: any file that its call names may be one."""

import itertools
import os
import re
from collections.abc import Sequence

from twogate.masking import texts_in
from twogate.model import Action, JsonObject

_MOST_NAMES = 1000
_INTERPRETER = re.compile(r"(?:python|pypy|node|deno|bun|ruby|perl|php|lua|uv|npx|[gm]?awk)[\d.]*")
_PATH_LIKE = re.compile(r"[\w./~@+-]{1,1024}")


def is_interpreter(action: Action) -> bool:
    """Whether the action runs an interpreter, such as python or node."""
    return bool(_INTERPRETER.fullmatch(action.facts.get("program") or ""))


def is_inline_script(action: Action) -> bool:
    """Whether it runs code that is in the command, as an argument or on standard input."""
    args = action.facts.get("args") or ["-"]
    return is_interpreter(action) and not {"-", "-c", "-e", "--eval"}.isdisjoint(args)


def named_files(arguments: JsonObject, actions: Sequence[Action], workspace: str) -> list[str]:
    """Return each word of the arguments as a path in the workspace, whether or not it exists."""
    names = dict.fromkeys(n for text in texts_in(arguments) for n in _PATH_LIKE.findall(text))
    starts = dict.fromkeys((workspace, *(each.facts.get("cwd") or workspace for each in actions)))
    joined = (os.path.join(start, name) for name in names for start in starts)
    named = map(os.path.realpath, itertools.islice(joined, _MOST_NAMES * len(starts)))
    return [path for path in named if path.startswith(workspace + os.sep)]
