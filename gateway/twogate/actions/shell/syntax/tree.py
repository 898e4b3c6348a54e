"""A parsed command, with only what matters for its effects."""

from collections.abc import Iterable
from itertools import groupby
from typing import TypeAlias

import msgspec


class Text(msgspec.Struct, frozen=True):
    value: str
    quoted: bool = False


class Variable(msgspec.Struct, frozen=True):
    name: str
    quoted: bool
    fallback: bool = False
    """As in `${name:-word}`: something else stands in for an empty value."""


class Substitution(msgspec.Struct, frozen=True):
    body: "Node"
    source: str
    quoted: bool
    pipe: str = ""
    """`<` or `>` for a process substitution."""


class Computed(msgspec.Struct, frozen=True):
    """An expansion whose value is not worked out."""

    source: str
    quoted: bool
    inner: tuple["Node", ...] = ()
    names: tuple[str, ...] | None = None
    """The variables that must hold numbers for it to run nothing. None if it may run anything."""


Part: TypeAlias = Text | Variable | Substitution | Computed
Word: TypeAlias = tuple[Part, ...]


class Redirect(msgspec.Struct, frozen=True):
    operator: str
    target: Word
    """For a here-document, its body."""
    descriptor: str = ""


class Simple(msgspec.Struct, frozen=True):
    words: tuple[Word, ...]
    assignments: tuple[tuple[str, Word], ...] = ()
    redirects: tuple[Redirect, ...] = ()


class Chain(msgspec.Struct, frozen=True):
    links: tuple[tuple[str, "Node"], ...]
    """Each command with the operator before it: `;`, `&&` or `||`."""


class Pipeline(msgspec.Struct, frozen=True):
    """Commands that each run in a shell of their own. One alone is a subshell or background job."""

    stages: tuple["Node", ...]


class Not(msgspec.Struct, frozen=True):
    body: "Node"


class If(msgspec.Struct, frozen=True):
    condition: "Node"
    then: "Node"
    otherwise: "Node"


class Repeat(msgspec.Struct, frozen=True):
    """A body that runs any number of times."""

    body: "Node"


class For(msgspec.Struct, frozen=True):
    name: str
    words: tuple[Word, ...]
    body: "Node"


class Function(msgspec.Struct, frozen=True, eq=False):
    name: str
    body: "Node"


class Redirected(msgspec.Struct, frozen=True):
    body: "Node"
    redirects: tuple[Redirect, ...]


class Inspect(msgspec.Struct, frozen=True):
    """Words that are expanded but run no program, as in `case` and `[[ ]]`."""

    words: tuple[Word, ...] = ()
    files: tuple[Word, ...] = ()
    numbers: tuple[Word, ...] = ()


class Source(msgspec.Struct, frozen=True):
    """Text that is still to be parsed."""

    text: str
    known: bool = True
    """If False, its unknown parts stand as they were written, so it need not be valid."""


class Unreadable(msgspec.Struct, frozen=True):
    """A part of the command that could not be parsed with certainty."""

    why: str
    may_hide: bool = True
    """Whether bash may run a command here that the tree lacks."""


Node: TypeAlias = (
    Simple
    | Chain
    | Pipeline
    | Not
    | If
    | Repeat
    | For
    | Function
    | Redirected
    | Inspect
    | Source
    | Unreadable
)
NOTHING = Chain(())


def sequence(*nodes: Node) -> Node:
    return nodes[0] if len(nodes) == 1 else Chain(tuple((";", node) for node in nodes))


def word_of(parts: Iterable[Part]) -> Word:
    """Make a word, joining neighbouring texts that are quoted alike."""
    word: list[Part] = []
    for quoted, run in groupby(parts, lambda p: p.quoted if isinstance(p, Text) else None):
        if quoted is None:
            word += run
        else:
            word.append(Text("".join(p.value for p in run if isinstance(p, Text)), quoted))
    return tuple(word)
