"""A shell command in each form that an agent's rule may describe, and those rules' patterns."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from pathspec import GitIgnoreSpec

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.actions.shell.programs.launchers import RUNS_OTHERS
from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.parser import Parser
from twogate.errors import ConfigError
from twogate.model import Action, Decision

Access = Literal["read", "write"]

_DEEPEST_WRAPPER = 32
_SEPARATOR = re.compile(r"[;&|\n()`]")
_RULE = re.compile(r"\s*([^(]*?)\s*\((.*)\)\s*", re.DOTALL)
_STAR = re.compile(r"(?<!\\)\*")
_ESCAPE = re.compile(r"\\([*()\\])")


class OwnVerdict(msgspec.Struct, frozen=True):
    """An objection to a command by one of the agent's own rules."""

    decision: Decision
    reason: str

    @classmethod
    def of(cls, decision: Decision, rule: str, file: Path | str, note: str = "") -> "OwnVerdict":
        verb = "denies" if decision is Decision.DENY else "asks about"
        return cls(decision, f"The rule {rule} in {file} {verb} this command. {note}".rstrip())


class Command:
    """A command that is parsed only when a rule needs that, so having no rules costs nothing."""

    def __init__(self, text: str, cwd: str | None, paths: Paths) -> None:
        self.text, self.cwd, self._paths = text, cwd, paths

    @cached_property
    def argvs(self) -> list[tuple[str, ...]]:
        """Each simple command as it is written, and as it would run."""
        found = [argv for node in self._written for argv in _unwrapped(_texts(node.words))]
        found += [tuple(a.facts["argv"]) for a in self._followed[0] if a.kind == "exec"]
        found += [(os.path.basename(argv[0]), *argv[1:]) for argv in found]
        return list(dict.fromkeys(found))

    @cached_property
    def lines(self) -> list[str]:
        """The whole text, and each part without its quotes."""
        parts = [*map(" ".join, self.argvs), *map(_in_full, self._written)]
        return list(dict.fromkeys([self.text.strip(), *parts]))

    def files(self, access: Access) -> list[str]:
        """Return the files that it reads or writes, both as named and with links resolved."""
        return list(self._followed[1].seen[access])

    @cached_property
    def _followed(self) -> tuple[tuple[Action, ...], "_RecordingPaths"]:
        paths = _RecordingPaths(self._paths)
        return command_actions(self.text, paths, self.cwd), paths

    @cached_property
    def _written(self) -> list[tree.Simple]:
        nodes = list(_descendants(Parser().parse(self.text)))
        found = [node for node in nodes if isinstance(node, tree.Simple)]
        if any(isinstance(node, tree.Unreadable) for node in nodes):
            for piece in _SEPARATOR.split(self.text):
                found.append(tree.Simple(tuple((tree.Text(word),) for word in piece.split())))
        return found


class _RecordingPaths(Paths):
    """Records each path as it is named, which rules need and an action does not hold."""

    def __init__(self, paths: Paths) -> None:
        super().__init__(paths.workspace, paths.secrets)
        self.seen: dict[Access, dict[str, None]] = {"read": {}, "write": {}}

    def action(self, kind: Access, path: str, cwd: str | None = None, **how: bool) -> Action:
        action = super().action(kind, path, cwd, **how)
        named = os.path.abspath(os.path.join(self.workspace, cwd or "", path))
        self.seen[kind] |= dict.fromkeys((named, action.facts["path"]))
        return action


def _descendants(root: tree.Node) -> Iterator[object]:
    waiting: list[object] = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, tuple):
            waiting += node
        elif isinstance(node, msgspec.Struct):
            yield node
            waiting += msgspec.structs.astuple(node)


def _unwrapped(argv: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the command, and each launcher in it such as `timeout`, which has no action itself."""
    if not argv:
        return
    yield argv
    if os.path.basename(argv[0]) in RUNS_OTHERS:
        later = enumerate(argv[1:_DEEPEST_WRAPPER], 1)
        yield from (argv[at:] for at, word in later if os.path.basename(word) in RUNS_OTHERS)


def _in_full(node: tree.Simple) -> str:
    before = (f"{name}={_text(value)}" for name, value in node.assignments)
    after = (f"{each.descriptor}{each.operator} {_text(each.target)}" for each in node.redirects)
    return " ".join((*before, *_texts(node.words), *after))


def _texts(words: tuple[tree.Word, ...]) -> tuple[str, ...]:
    return tuple(map(_text, words))


def _text(word: tree.Word) -> str:
    return "".join(map(_spelling, word))


def _spelling(part: tree.Part) -> str:
    if isinstance(part, tree.Text):
        return part.value
    return f"${part.name}" if isinstance(part, tree.Variable) else part.source


def split_rule(rule: str) -> tuple[str, str]:
    """Split `Tool(pattern)` in two. A bare `Tool` has an empty pattern."""
    found = _RULE.fullmatch(rule)
    return (found[1], found[2].strip()) if found else (rule.strip(), "")


def fits(pattern: str, texts: Iterable[str]) -> bool:
    """Whether one of the texts matches the pattern, in which `*` stands for anything."""
    pieces = (_ESCAPE.sub(r"\1", piece) for piece in _STAR.split(pattern))
    # Unlike a plain regular expression, fnmatch does not backtrack over a long command.
    glob = "*".join(re.sub(r"[*?\[]", r"[\g<0>]", piece) for piece in pieces)
    return any(fnmatchcase(text, glob) for text in texts)


def covers(roots: Iterable[Path], lines: Iterable[str], files: Iterable[str]) -> bool:
    """Whether these lines of a .gitignore in one of `roots` cover a file, whatever its case."""
    spec = _spec(tuple(lines))
    folders = {form(root) for root in roots for form in (os.path.abspath, os.path.realpath)}
    starts = [folder.lower().rstrip(os.sep) + os.sep for folder in folders]
    for file in files:
        name = file.lower() + (os.sep if os.path.isdir(file) else "")
        inside = (name.removeprefix(start) for start in starts if name.startswith(start))
        if any(relative and spec.match_file(relative) for relative in inside):
            return True
    return False


@lru_cache(maxsize=1024)
def _spec(lines: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(map(_as_gitignore, lines))
    except (ValueError, re.error) as error:
        raise ConfigError(f"the path rule {lines[0]} is not a valid pattern") from error


def _as_gitignore(line: str) -> str:
    """`./a` and `a/**` both mean `a`: at any depth, and the folder itself too."""
    sign = "!" if line.startswith("!") else ""
    body = line.removeprefix(sign).removeprefix("./").lower()
    body = body.removesuffix("/**") or "**"
    # A comment mark is a letter here, and so is a backslash with nothing to escape.
    body = re.sub(r"^#|(?<!\\)\\$", r"\\\g<0>", body)
    return sign + body
