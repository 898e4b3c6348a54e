"""Parses a program's options by a spec of those that are known.

A spec is words: `-abc` for flags, `--long` for one, and for an option with a value `-n=`. After
the `=`, `r`, `w` or `l` says that the value is a file to read, write or load into variables, `g`
that it is a pattern for files to read, and `?` that the value is optional and so must be attached.
`-#` admits `-20`.
"""

import functools
from collections.abc import Iterator

import msgspec

from twogate.actions.shell.state import Arg


class Options(msgspec.Struct):
    given: list[tuple[str, Arg | None]] = msgspec.field(default_factory=list)
    operands: list[Arg] = msgspec.field(default_factory=list)
    all_known: bool = True
    before_dashes: int | None = None
    """How many operands came before `--`."""

    def has(self, names: str) -> bool:
        wanted = names.split()
        return any(name in wanted for name, _ in self.given)

    def values(self, names: str) -> list[Arg]:
        wanted = names.split()
        return [value for name, value in self.given if name in wanted and value is not None]


@functools.cache
def table_of(spec: str) -> dict[str, str | None]:
    """Return what follows each option's `=` in the spec, or None for a flag."""
    table: dict[str, str | None] = {}
    for word in spec.split():
        names, equals, kind = word.partition("=")
        each = [names] if names.startswith("--") else [f"-{letter}" for letter in names[1:]]
        table |= dict.fromkeys(each, kind if equals else None)
    return table


def parse(args: list[Arg], spec: str, *, stop: bool = False) -> Options:
    """Split words into options and operands. With `stop`, options end at the first operand."""
    table, found, rest = table_of(spec), Options(), iter(args)
    for arg in rest:
        if arg.text == "--":
            found.before_dashes = len(found.operands)
            found.operands += rest
        elif not arg.text.startswith("-") or arg.text == "-":
            found.operands += [arg, *rest] if stop else [arg]
        elif arg.text.startswith("--"):
            _long(arg, rest, table, found)
        elif not ("-#" in table and arg.text[1:].isdigit()):
            _short(arg, rest, table, found)
    return found


def _long(arg: Arg, rest: Iterator[Arg], table: dict[str, str | None], found: Options) -> None:
    name, equals, attached = arg.text.partition("=")
    if name not in table:
        # It may be short for a known option, or be another one altogether.
        found.all_known = False
        longer = [known for known in table if known.startswith(name)]
        name = longer[0] if len(longer) == 1 else name
    if equals:
        found.given.append((name, arg.part(attached)))
    else:
        found.given.append((name, None if table.get(name) in (None, "?") else next(rest, None)))


def _short(arg: Arg, rest: Iterator[Arg], table: dict[str, str | None], found: Options) -> None:
    seen = set()
    for end, letter in enumerate(arg.text[1:], 2):
        if end > 256 and letter in seen:
            continue
        seen.add(letter)
        name = f"-{letter}"
        found.all_known &= name in table
        if table.get(name) is None:
            found.given.append((name, None))
            continue
        if attached := arg.text[end:]:
            found.given.append((name, arg.part(attached)))
        else:
            found.given.append((name, None if table[name] == "?" else next(rest, None)))
        return


def without_unknown_option(args: list[Arg], spec: str) -> list[Arg] | None:
    """If the first operand may be an unknown option's value, return the words without both."""
    found = parse(args, spec, stop=True)
    if found.all_known or found.before_dashes is not None or len(found.operands) < 2:
        return None
    at, (name, value) = len(args) - len(found.operands) - 1, found.given[-1]
    if name in table_of(spec) or value is not None or name.startswith("--no-"):
        return None
    return [*args[:at], *found.operands[1:]]
