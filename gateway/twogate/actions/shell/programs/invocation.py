"""One run of a program, which that program's examiner fills in."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import msgspec

from twogate.actions.braces import expand_braces
from twogate.actions.searches.search import Search
from twogate.actions.shell.effects import Effects
from twogate.actions.shell.globs import aims_at_secret
from twogate.actions.shell.programs.options import Options, parse, table_of
from twogate.actions.shell.state import Arg, Stdin


class Launch(msgspec.Struct, frozen=True):
    """A program that another one starts."""

    argv: list[Arg]
    cwd: str | None
    variables: tuple[tuple[str, Arg], ...] = ()


class Script(msgspec.Struct, frozen=True):
    """Shell code that a program runs in a new shell."""

    text: str
    arguments: tuple[Arg, ...] | None = None
    known: bool = True


class Invocation(msgspec.Struct):
    """A program's name and arguments, and what is found out about this run of it."""

    name: str
    args: list[Arg]
    cwd: str | None
    stdin: Stdin
    effects: Effects
    read_only: bool = False
    transparent: bool = False
    """It does nothing but start what is in `starts`, so it gets no `exec` action."""
    takes_anything: bool = False
    """Its words need not be known, because no value could make it do more."""
    facts: dict[str, Any] = msgspec.field(default_factory=dict)
    starts: list[Launch | Script] = msgspec.field(default_factory=list)
    downloaders: set[str] = msgspec.field(default_factory=set)
    """The programs that downloaded the files that it reads."""
    written: list[Arg] = msgspec.field(default_factory=list)

    def read(self, *args: Arg, follow: bool = False, search: Search | None = None) -> None:
        """Add a read of each file. `search` says which files it opens in those that are folders."""
        for arg in args:
            if arg.text != "-":
                self.effects.read(arg, self.cwd, follow=follow, search=search)
                self.downloaders |= self.effects.downloads.of(arg, self.cwd)

    def read_metadata(self, *args: Arg) -> None:
        for arg in args:
            self.effects.read_metadata(arg, self.cwd)

    def write(self, *args: Arg, search: Search | None = None, **how: bool) -> None:
        for arg in args:
            self.effects.write(arg, self.cwd, search=search, **how)
        self.written += args

    def options(self, spec: str, args: list[Arg] | None = None, *, stop: bool = False) -> Options:
        """Parse the options, and note the files that they name."""
        found = parse(self.args if args is None else args, spec, stop=stop)
        for name, value in found.given:
            if value is not None:
                match table_of(spec).get(name):
                    case "r":
                        self.read(value)
                    case "l":
                        self.read(value)
                        self.effects.load(value, self.cwd)
                    case "w" if value.text != "-":
                        self.write(value)
                    case "g":
                        self.check_pattern(value)
        return found

    def check_pattern(self, pattern: Arg) -> None:
        """Add an `opaque` if the pattern could pick out a secret from a folder that is searched."""
        if pattern.text.startswith("!"):
            return
        variants = expand_braces(list(pattern.text)) if len(pattern.text) < 1024 else None
        names = ("/" + os.path.basename("".join(each)).lower() for each in variants or ())
        secrets = self.effects.paths.secrets
        if variants is None or any(aims_at_secret(name, secrets, dots=True) for name in names):
            self.opaque(f"{pattern.text} could match a secret")

    def path_of(self, arg: Arg) -> str:
        return os.path.join(self.cwd or "", arg.text)

    def is_folder(self, arg: Arg) -> bool:
        return os.path.isdir(self.path_of(arg))

    def opaque(self, why: str) -> None:
        self.effects.opaque(why)

    def start_shell(self, code: Arg, cwd: str | None) -> None:
        self.starts.append(Launch([Arg("sh"), Arg("-c"), code], cwd))

    def set_subcommand(self, args: list[Arg]) -> None:
        if args:
            self.facts |= {"subcommand": args[0].text, "args": texts(args[1:])}

    def fed_by(self, sources: Iterable[str]) -> None:
        """Note that it runs code which these programs print."""
        self.facts["fed_by"] = sorted({*self.facts.get("fed_by", ()), *sources})


Examiner: TypeAlias = Callable[[Invocation], None]
HERE = Arg(".")


def texts(args: Iterable[Arg]) -> list[str]:
    return [arg.text for arg in args]
