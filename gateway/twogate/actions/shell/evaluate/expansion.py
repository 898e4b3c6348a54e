"""Expands the words of a command into a program's arguments, and the files of its redirects."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import msgspec

from twogate.actions.braces import MOST_WORDS, expand_braces
from twogate.actions.limits import TooLargeError, WorkLimit
from twogate.actions.shell import globs
from twogate.actions.shell.effects import Effects
from twogate.actions.shell.evaluate.messages import exact_text, is_inert
from twogate.actions.shell.evaluate.variables import is_public
from twogate.actions.shell.programs.network import connect
from twogate.actions.shell.state import (
    TOO_MANY_STATES,
    Arg,
    CommitHash,
    LikelyText,
    Listing,
    Output,
    ShellState,
    Stdin,
    unknown,
)
from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.tree import Redirect, Text, Variable, Word
from twogate.formats.text import shorten

_SPECIAL = re.compile(r"[*?\[{~]")
_TILDE = re.compile(r"([A-Za-z_]\w*=)?~([^/]*)(.*)", re.S)
_BRACED_NAME = re.compile(r"\$\{#?(\w+)")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/(.+)")
_NUMBERS = ("?", "#", "$", "!")
_LONGEST_GLOB = 1024
_MOST_CHARACTERS = 4 << 20


class _Value(msgspec.Struct, frozen=True):
    """An expansion's result, within a word."""

    arg: Arg
    quoted: bool


_Piece = Text | _Value
Substituted = tuple[frozenset[str], Output | None]


def is_number(arg: Arg) -> bool:
    if arg.known:
        return re.fullmatch(r"-?\d+", arg.text) is not None
    return arg.single and not arg.sources and arg.text in ("$?", "$#")


class Expander:
    """Applies bash's expansions in its order: braces, `~`, substitutions, splitting and globs."""

    def __init__(
        self, effects: Effects, substitute: Callable[[tree.Node, ShellState, str], Substituted]
    ) -> None:
        """`substitute` walks a substitution's body, and returns its programs and its output."""
        self.effects, self._substitute = effects, substitute
        self._characters = WorkLimit(_MOST_CHARACTERS)
        self._inherited: set[str] = set()

    def words(self, words: Iterable[Word], state: ShellState) -> list[Arg]:
        return [arg for word in words for arg in self._word(word, state)]

    def value(self, word: Word, state: ShellState) -> Arg:
        """Expand a word with no splitting, braces or globs, as in an assignment."""
        value = _concatenate(_with_home([self._piece(part, state) for part in word], state))
        return replace(value, output=None) if value.output and exact_text(value) is None else value

    def redirects(
        self, redirects: tuple[Redirect, ...], state: ShellState, stdin: Stdin
    ) -> tuple[Stdin, list[Arg]]:
        """Add their actions. Return the command's input, and the files that get its output."""
        effects, files = self.effects, []
        for redirect in redirects:
            if redirect.descriptor.startswith("{"):
                effects.opaque(f"a redirect sets the variable {redirect.descriptor}")
            remaining = frozenset() if redirect.descriptor in ("", "0") else stdin.sources
            if redirect.operator in ("<<", "<<<"):
                body = self.value(redirect.target, state)
                stdin = Stdin(body.sources | remaining, body.text)
                continue
            for target in self.words([redirect.target], state):
                start = len(effects.actions)
                _open_redirect(redirect, target, state, effects)
                effects.redirected += effects.actions[start:]
                if redirect.operator in ("<", "<>") and target.text != "/dev/stdin":
                    sources = target.sources | effects.downloads.of(target, state.cwd)
                    stdin = Stdin(sources | remaining)
                elif ">" in redirect.operator and redirect.descriptor != "2":
                    files.append(target)
        return stdin, files

    def _word(self, word: Word, state: ShellState) -> list[Arg]:
        if len(word) == 1 and isinstance(only := word[0], Text) and _is_plain(only.value):
            return [Arg(only.value)]
        plain = [p.value for p in word if isinstance(p, Text) and (p.quoted or _is_plain(p.value))]
        if len(plain) == len(word):
            return [Arg("".join(plain))] if word else []
        if word == (Variable("@", quoted=True),) and state.arguments is not None:
            return list(state.arguments)
        pieces = [self._piece(part, state) for part in word]
        variants = _braces(pieces, word, self.effects)
        if variants is None or not self._has_room(64 * (len(variants) - 1)):
            return [replace(_concatenate(pieces), known=False, single=False)]
        fields = (field for each in variants for field in _split(_with_home(each, state)))
        return [arg for field in fields for arg in self._glob(field, state)]

    def _has_room(self, characters: int) -> bool:
        if characters and not self._characters.spend(characters):
            self.effects.limit_met = f"its words grow past {_MOST_CHARACTERS:,} characters"
            return False
        return True

    def _piece(self, part: tree.Part, state: ShellState) -> _Piece:
        match part:
            case Text():
                return part
            case Variable():
                return _Value(self._variable(part, state), part.quoted)
            case tree.Substitution(body, source, quoted, pipe):
                sources, output = self._substitute(body, state, pipe)
                if pipe:
                    return _Value(Arg("/dev/fd/63", sources=sources, pipe=True), quoted=True)
                if source in ("$(pwd)", "`pwd`") and state.cwd and "pwd" not in state.functions:
                    return _Value(Arg(state.cwd), quoted)
                # In quotes, a listing's lines are one name. Without, NULs are dropped.
                if isinstance(output, Listing) and (quoted or output.separator != "\n"):
                    output = None
                value = unknown(shorten(source, 200), sources, single=quoted)
                return _Value(replace(value, output=output), quoted)
            case tree.Computed(source, quoted, inner, names):
                source = shorten(source, 200)
                if names is None or not all(is_number(state.get(name)) for name in names):
                    self.effects.opaque(f"what {source} does is not known")
                elif braced := _BRACED_NAME.match(source):
                    self._used(braced[1], state.get(braced[1]))
                found = [name for node in inner for name in self._substitute(node, state, "")[0]]
                return _Value(unknown(source, found, single=quoted), quoted)

    def _used(self, name: str, value: Arg) -> None:
        """Note the use of a variable. One from the environment may hold a secret."""
        if value.forgotten:
            self.effects.limit_met = TOO_MANY_STATES
        if value.inherited and name not in self._inherited:
            self._inherited.add(name)
            if not is_public(name):
                self.effects.opaque(f"${name} comes from the environment, and may hold a secret")

    def _variable(self, part: Variable, state: ShellState) -> Arg:
        value = state.get(part.name)
        self._used(part.name, value)
        usable = value.text or not part.fallback
        if value.known and usable and self._has_room(len(value.text)):
            return value
        single = (part.quoted and part.name != "@") or part.name in _NUMBERS
        found = unknown(f"${part.name}", value.sources, single=single)
        text = exact_text(value)
        return replace(found, output=value.output) if text and self._has_room(len(text)) else found

    def _glob(self, field: list[_Piece], state: ShellState) -> list[Arg]:
        arg = _concatenate(field)
        bare = "".join(_text(piece) for piece in field if not piece.quoted)
        if not arg.known or not re.search(r"[*?]|\[.", bare + "]" * ("]" in arg.text), re.S):
            return [arg]
        if "*" not in bare and "?" not in bare and "]" not in arg.text:
            return [arg]
        pattern = "".join(glob.escape(_text(p)) if p.quoted else _text(p) for p in field)
        quoted = "".join(_text(piece) for piece in field if piece.quoted)
        unusual = re.search(r"\[[:=.]|\\", bare) or ("[" in bare and re.search(r"[][!^-]", quoted))
        start = "/" if pattern.startswith("/") else state.cwd
        if len(pattern) > _LONGEST_GLOB:
            self.effects.limit_met = f"a glob has more than {_LONGEST_GLOB:,} characters"
        if unusual or start is None or len(pattern) > _LONGEST_GLOB:
            return [replace(arg, known=False, single=False)]
        pattern = pattern.replace("[^", "[!")
        try:
            found = globs.matches(pattern, start, self.effects.files)
        except TooLargeError as error:
            self.effects.limit_met = str(error)
            return [replace(arg, known=False, single=False)]
        self.effects.note_glob(os.path.dirname(re.split(r"[*?\[]", arg.text)[0]), found, start)
        aimed = globs.aims_at_secret(os.path.join(start, pattern), self.effects.paths.secrets)
        open_ended = not found and pattern.endswith("*")
        arg = replace(arg, glob=pattern, may_be_secret=aimed or open_ended)
        return [arg.part(path) for path in found] or [arg]


def _open_redirect(redirect: Redirect, target: Arg, state: ShellState, effects: Effects) -> None:
    operator = redirect.operator
    duplicates = operator in (">&", "<&") and re.fullmatch(r"\d+-?|-", target.text)
    # A write to /dev/stdout reopens the file behind it, even one that was opened only to be read.
    if duplicates:
        to_output = (redirect.descriptor or str(int(operator == ">&"))).lstrip("0") in ("1", "2")
        if to_output and target.text not in ("1", "2", "-"):
            effects.opaque(f"where descriptor {target.text} leads is not known")
    elif target.known and (socket := _SOCKET.fullmatch(target.text)):
        connect(effects, socket[1], socket[2])
    else:
        if operator.startswith("<"):
            effects.read(target, state.cwd)
        if ">" in operator or redirect.descriptor.lstrip("0") in ("1", "2"):
            effects.write(target, state.cwd, only_adds=operator.endswith(">>"))


def _is_plain(text: str) -> bool:
    return text in ("{}", "[") or not _SPECIAL.search(text)


def _text(piece: _Piece) -> str:
    return piece.value if isinstance(piece, Text) else piece.arg.text


def _concatenate(pieces: list[_Piece]) -> Arg:
    values = [piece.arg for piece in pieces if isinstance(piece, _Value)]
    return Arg(
        "".join(map(_text, pieces)),
        known=all(value.known for value in values),
        single=all(value.single for value in values),
        sources=frozenset[str]().union(*(value.sources for value in values)),
        pipe=len(pieces) == 1 and any(value.pipe for value in values),
        may_be_secret=any(value.may_be_secret for value in values),
        output=_output(pieces, values) if any(value.output for value in values) else None,
    )


def _exact(piece: _Piece) -> str | None:
    if isinstance(piece, Text):
        return piece.value if is_inert(piece) else None
    return piece.arg.text if piece.arg.known and piece.quoted else exact_text(piece.arg)


def _output(pieces: list[_Piece], values: list[Arg]) -> Output | None:
    if None not in (texts := [*map(_exact, pieces)]):
        return LikelyText("".join(filter(None, texts)), is_exact=True)
    first, rest = pieces[0], "".join(map(_text, pieces[1:]))
    if isinstance(first, Text) or len(values) > 1:
        return None
    is_range = isinstance(first.arg.output, CommitHash) and re.fullmatch(r"\.{2,3}\w[\w/-]*", rest)
    return first.arg.output if is_range or not rest else None


def _braces(pieces: list[_Piece], word: Word, effects: Effects) -> list[list[_Piece]] | None:
    bare = "".join(p.value for p in pieces if isinstance(p, Text) and not p.quoted)
    if "{" not in bare or not ("," in bare or ".." in bare):
        return [pieces]
    # Braces come first, so they can complete a variable's name.
    named = any(
        isinstance(part, Variable) and not part.quoted and part.name != "HOME"
        for part, following in pairwise(word)
        if not (isinstance(following, Text) and following.value.startswith("/"))
    )
    if named or "$" in bare:
        return None
    items: list[str | _Piece] = []
    for piece in pieces:
        items += piece.value if isinstance(piece, Text) and not piece.quoted else [piece]
    variants = expand_braces(items) if len(bare) <= 4096 else None
    if variants is None:
        effects.limit_met = f"its braces are too involved, or make more than {MOST_WORDS:,} words"
        return None
    return [[Text(item) if isinstance(item, str) else item for item in each] for each in variants]


def _with_home(pieces: list[_Piece], state: ShellState) -> list[_Piece]:
    """Expand a leading `~`."""
    count = next((n for n, p in enumerate(pieces) if p.quoted or isinstance(p, _Value)), None)
    rest = [] if count is None else pieces[count:]
    found = _TILDE.fullmatch("".join(map(_text, pieces[:count])))
    if not found or (rest and not found[3]):
        return pieces
    if not found[2]:
        home = state.get("HOME")
    elif re.fullmatch(r"[A-Za-z_][\w.-]{0,64}", found[2], re.A):
        home = Arg(os.path.expanduser(f"~{found[2]}"))
        home = replace(home, known=not home.text.startswith("~"))
    else:
        home = state.get("PWD") if found[2] == "+" else unknown(f"~{found[2]}", single=True)
    return [Text(found[1] or ""), _Value(home, quoted=True), Text(found[3]), *rest]


def _split(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    """Split unquoted values into fields at white space."""
    field: list[_Piece] = []
    for piece in pieces:
        if isinstance(piece, Text) or piece.quoted or not piece.arg.known:
            field += [piece] if piece.quoted or _text(piece) else []
            continue
        for number, text in enumerate(re.split(r"[ \t\n]+", piece.arg.text)):
            if number and field:
                yield field
                field = []
            if text:
                field.append(_Value(piece.arg.part(text), quoted=False))
    if field:
        yield field
