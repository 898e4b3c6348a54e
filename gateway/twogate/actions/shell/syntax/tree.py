"""A parsed command, with only what matters for its effects."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias


@dataclass(frozen=True)
class Text:
    value: str
    quoted: bool = False


@dataclass(frozen=True)
class Variable:
    name: str
    quoted: bool
    fallback: bool = False
    """As in `${name:-word}`: something else stands in for an empty value."""


@dataclass(frozen=True)
class Substitution:
    body: "Node"
    source: str
    quoted: bool
    pipe: str = ""
    """`<` or `>` for a process substitution."""


@dataclass(frozen=True)
class Computed:
    """An expansion whose value is not worked out."""

    source: str
    quoted: bool
    inner: tuple["Node", ...] = ()
    names: tuple[str, ...] | None = None
    """The variables that must hold numbers for it to run nothing. None if it may run anything."""


Part: TypeAlias = Text | Variable | Substitution | Computed
Word: TypeAlias = tuple[Part, ...]


@dataclass(frozen=True)
class Redirect:
    operator: str
    target: Word
    """For a here-document, its body."""
    descriptor: str = ""


@dataclass(frozen=True)
class Simple:
    words: tuple[Word, ...]
    assignments: tuple[tuple[str, Word], ...] = ()
    redirects: tuple[Redirect, ...] = ()


@dataclass(frozen=True)
class Chain:
    links: tuple[tuple[str, "Node"], ...]
    """Each command with the operator before it: `;`, `&&` or `||`."""


@dataclass(frozen=True)
class Pipeline:
    """Commands that each run in a shell of their own. One alone is a subshell or background job."""

    stages: tuple["Node", ...]


@dataclass(frozen=True)
class Not:
    body: "Node"


@dataclass(frozen=True)
class If:
    condition: "Node"
    then: "Node"
    otherwise: "Node"


@dataclass(frozen=True)
class Repeat:
    """A body that runs any number of times."""

    body: "Node"


@dataclass(frozen=True)
class For:
    name: str
    words: tuple[Word, ...]
    body: "Node"


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    body: "Node"


@dataclass(frozen=True)
class Redirected:
    body: "Node"
    redirects: tuple[Redirect, ...]


@dataclass(frozen=True)
class Inspect:
    """Words that are expanded but run no program, as in `case` and `[[ ]]`."""

    words: tuple[Word, ...] = ()
    files: tuple[Word, ...] = ()
    numbers: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Source:
    """Text that is still to be parsed."""

    text: str
    known: bool = True
    """If False, its unknown parts stand as they were written, so it need not be valid."""


@dataclass(frozen=True)
class Unreadable:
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
