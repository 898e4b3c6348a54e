"""A shortcut for commands made only of plain words, quotes, pipes, lists and simple redirects.

Most commands are, and starting shfmt costs ten times the rest of a decision. Whatever is not
certain here is left to shfmt, and a test holds the two to the same answers.
"""

import re

from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.tree import Node, Redirect, Simple, Text, Word

# Groups are atomic, not possessive: before 3.11.5, Python mismatches a possessive group.
_PIECE = r"""[^\s'"\\$`|&;<>()#]++|'[^']*+'|"(?>(?:[^"\\$`]++|\\[^\n])*)"|\\[^\n]"""
_TOKEN = re.compile(
    rf"""[ \t]*+(?:
        (?P<operator>&&|\|\||\||;|\n|\Z)
      | (?P<descriptor>[0-9]?)(?P<redirect>>>|>&|>|<)[ \t]*+(?P<target>(?>(?:{_PIECE})+))
      | (?P<word>(?>(?:{_PIECE})+))
    )(?:(?<=[|&;\n])(?![|&;])|(?=[ \t\n|&;]|\Z))""",
    re.X | re.A,
)
_PIECES = re.compile(_PIECE, re.A)
_QUOTING = re.compile(r"""['"\\]""")
_GRAMMAR = re.compile(
    r"(?:[!{}]|\]\]|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|in|function"
    r"|time|coproc|let|declare|typeset|local|export|readonly|nameref)\Z|\[\[|\w+\[|.*="
)
_ESCAPED_IN_QUOTES = re.compile(r'\\([$`"\\])')
_LONGEST = 1 << 20
"""Longer text goes to shfmt, since a long regex match would hold up every other thread."""


def parse_plain(text: str) -> Node | None:
    """Return the tree of a plain command, or None for any other."""
    if len(text) > _LONGEST:
        return None
    statements: list[Node] = []
    links: list[tuple[str, Node]] = []
    stages: list[Node] = []
    joint, position = ";", 0
    text = text.strip(" \t\n") if not text.rstrip(" \t\n").endswith("\\") else text
    while found := _simple(text, position):
        command, operator, position = found
        stages.append(command)
        if operator == "|":
            continue
        links.append((joint, stages[0] if len(stages) == 1 else tree.Pipeline(tuple(stages))))
        stages, joint = [], operator
        if operator not in ("&&", "||"):
            statements.append(links[0][1] if len(links) == 1 else tree.Chain(tuple(links)))
            links, joint = [], ";"
            if position == len(text):
                return tree.sequence(*statements)
    return None


def _simple(text: str, position: int) -> tuple[Simple, str, int] | None:
    words: list[Word] = []
    redirects: list[Redirect] = []
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token["operator"] is not None:
            command = Simple(tuple(words), (), tuple(redirects))
            return (command, token["operator"], position) if words else None
        if text.startswith(("<", ">"), position) and token["word"]:
            return None
        if token["redirect"]:
            target = _word(token["target"])
            redirects.append(Redirect(token["redirect"], target, token["descriptor"]))
        elif not words and _GRAMMAR.match(token["word"]):
            return None
        else:
            words.append(_word(token["word"]))
    return None


def _word(source: str) -> Word:
    if source and not _QUOTING.search(source):
        return (Text(source),)
    return tree.word_of(map(_piece, _PIECES.findall(source)))


def _piece(source: str) -> Text:
    match source[0]:
        case "'":
            return Text(source[1:-1], quoted=True)
        case '"':
            return Text(_ESCAPED_IN_QUOTES.sub(r"\1", source[1:-1]), quoted=True)
        case "\\":
            return Text(source[1], quoted=True)
    return Text(source)
