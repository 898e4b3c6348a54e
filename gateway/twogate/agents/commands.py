"""A shell command, in each of the forms that an agent's rule may describe."""

import dataclasses
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.actions.shell.programs.launchers import RUNS_OTHERS
from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.parser import Parser
from twogate.model import Action, Decision

Access = Literal["read", "write"]

_DEEPEST_WRAPPER = 32
_SEPARATOR = re.compile(r"[;&|\n()`]")


@dataclasses.dataclass(frozen=True)
class OwnVerdict:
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
        elif dataclasses.is_dataclass(node):
            yield node
            waiting += vars(node).values()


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
