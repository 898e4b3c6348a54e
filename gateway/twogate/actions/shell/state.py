"""The values that the evaluator works with: words, standard input and the shell's state."""

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import msgspec

from twogate.actions.shell.syntax.tree import Function

MOST_STATES = 32
TOO_MANY_STATES = f"the command's branches leave more than {MOST_STATES} states to follow"


@dataclass(frozen=True)
class Listing:
    """The output of `find` or `git ls-files`. Its files are listed only if a program reads them."""

    program: Literal["find", "git"]
    cwd: str
    roots: tuple[str, ...]
    tests: tuple[str, ...]
    separator: str
    placeholder: str = "{}"


class CommitHash(msgspec.Struct, frozen=True):
    """The output of a git command that prints a commit's hash, or nothing if it fails."""


class RepositoryRoot(msgspec.Struct, frozen=True):
    """The output of `git rev-parse --show-toplevel`, which is empty if it fails."""

    cwd: str


class LikelyText(msgspec.Struct, frozen=True):
    """Output that is probably this text. It can add actions, but never makes a word known."""

    text: str
    is_exact: bool = False
    """It is certain, so it does make a word known where that is a message."""


Output: TypeAlias = Listing | CommitHash | RepositoryRoot | LikelyText


@dataclass(frozen=True)
class Arg:
    """One expanded word, and what is known of it."""

    text: str
    """Its value. Parts that are not known stand as they were written."""
    known: bool = True
    single: bool = True
    """False if it may turn out to be several words, or none."""
    sources: frozenset[str] = frozenset()
    """The programs whose output it holds, or, for a process substitution, leads to."""
    pipe: bool = False
    glob: str | None = None
    """The glob that it came from."""
    may_be_secret: bool = False
    """That glob could match a secret, if one is there by the time the command runs."""
    inherited: bool = False
    """It is a variable that may still hold what the environment gave it."""
    forgotten: bool = False
    """It is a variable that is unknown only because there were too many states to keep apart."""
    output: Output | None = None
    """What is known of the output that makes up this whole word."""

    def part(self, text: str) -> Self:
        """Return a word with other text, which is as well known as this one."""
        return replace(self, text=text, output=self.output if text == self.text else None)


def unknown(text: str, sources: Iterable[str] = (), *, single: bool = False) -> Arg:
    return Arg(text, known=False, single=single, sources=frozenset(sources))


def either(name: str, one: Arg, other: Arg) -> Arg:
    """Return the value of a variable that holds one of these two."""
    value = unknown(f"${name}", one.sources | other.sources)
    forgotten = one.forgotten or other.forgotten
    return replace(value, inherited=one.inherited or other.inherited, forgotten=forgotten)


def joined(args: Iterable[Arg]) -> Arg:
    args = list(args)
    sources = frozenset[str]().union(*(arg.sources for arg in args))
    return Arg(" ".join(a.text for a in args), all(a.known for a in args), sources=sources)


@dataclass(frozen=True)
class Stdin:
    """What a command has on its standard input."""

    sources: frozenset[str] = frozenset()
    text: str | None = None
    listing: Listing | None = None
    is_pipe: bool = False
    """It is sure to be a pipe, which ripgrep then reads in place of its folder."""


@dataclass(frozen=True)
class ShellState:
    """The shell's folder, variables, functions and arguments at one point in a command."""

    cwd: str | None
    variables: Mapping[str, Arg] = field(default_factory=dict)
    """Those that the command has set. The rest are inherited, and not known."""
    functions: Mapping[str, Function] = field(default_factory=dict)
    arguments: tuple[Arg, ...] | None = None
    is_unlikely: bool = field(default=False, compare=False)
    """It is reached only if a `cd` fails, though the folder exists and is left alone."""

    @cached_property
    def key(self) -> Hashable:
        """A hashable value that is the same for equal states."""
        variables, functions = frozenset(self.variables.items()), frozenset(self.functions.items())
        return self.cwd, variables, functions, self.arguments

    def set(self, name: str, value: Arg) -> Self:
        return replace(self, variables={**self.variables, name: value})

    def get(self, name: str) -> Arg:
        """Return a variable's value. One that the command has not set is unknown, as a rule."""
        if name in self.variables and name != "_":
            return self.variables[name]
        if name == "HOME":
            return Arg(os.path.expanduser("~"))
        if name == "PWD" and self.cwd is not None:
            return Arg(self.cwd)
        if name.isdigit() and len(name) < 9 and 0 < int(name) <= len(self.arguments or ()):
            return (self.arguments or ())[int(name) - 1]
        return Arg(f"${name}", known=False, single=False, inherited=True)

    def merged(self, other: Self, *, at_limit: bool = False) -> Self:
        """Return a state that keeps only what the two have in common."""
        variables = {}
        for name in {**self.variables, **other.variables}:
            ours, theirs = self.get(name), other.get(name)
            variables[name] = ours if ours == theirs else either(name, ours, theirs)
            if at_limit and ours != theirs and (ours.known or theirs.known):
                variables[name] = replace(variables[name], forgotten=True)
        return replace(
            self,
            cwd=self.cwd if self.cwd == other.cwd else None,
            variables=variables,
            functions={**self.functions, **other.functions},
            arguments=self.arguments if self.arguments == other.arguments else None,
            is_unlikely=self.is_unlikely and other.is_unlikely,
        )
