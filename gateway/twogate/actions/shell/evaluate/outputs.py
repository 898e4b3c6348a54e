"""Works out what a command prints, where that becomes the arguments or the code of another."""

import re
from dataclasses import replace

from twogate.actions.shell import listings
from twogate.actions.shell.effects import Effects
from twogate.actions.shell.programs import find, readers
from twogate.actions.shell.programs.invocation import texts
from twogate.actions.shell.programs.options import parse
from twogate.actions.shell.state import (
    Arg,
    CommitHash,
    LikelyText,
    Listing,
    Output,
    RepositoryRoot,
    ShellState,
    Stdin,
)
from twogate.actions.shell.syntax import tree

_QUIET = tree.Redirect(">", (tree.Text("/dev/null"),), "2")
_REVISION = r"\w[\w./~^@{}-]*"
_PRINTS_A_HASH = re.compile(
    rf"merge-base(?:\0{_REVISION}){{2}}|rev-parse(?:\0--short|\0--verify)?\0HEAD(?:[~^]\d*)?"
)
# These filters pass on some of their input's lines unchanged.
_FILTER = re.compile(
    r"sort(?:\0-[ru]+)?|uniq|(?:head|tail)(?:\0-n\0?\d+|\0-\d+)?|grep(?:\0-[viEF]+)*\0[^-\0][^\0]*"
)
# If a hash were empty, an option before it could take the next word as its value.
_TAKES_NO_VALUE = re.compile(
    r"[^-].*|--[\w-]+=.*|-[pw]|--(?:(?:num|short)?stat|name-only|name-status|cached|staged|oneline)"
)
_FOLLOWS_LINKS = re.compile(r"-\w*R|--der")


def printed(argv: list[Arg], stdin: Stdin) -> str | None:
    """Estimate what it prints. An estimate can only add actions for the program that reads it."""
    match texts(argv):
        case ["echo" | "printf", *words]:
            shown = (w for w in words if w not in ("-e", "-n", "%s", "%s\\n", "%s\\0"))
            return " ".join(shown).replace("\\n", "\n").replace("\\0", "\n")
        case ["cat"]:
            return stdin.text
    return None


def is_literal(node: tree.Node, state: ShellState) -> bool:
    """Whether it is one program with literal words, whose input and output nothing else shares."""
    return (
        isinstance(node, tree.Simple)
        and bool(node.words)
        and not node.assignments
        and not state.functions
        and all(redirect == _QUIET for redirect in node.redirects)
        and all(isinstance(part, tree.Text) for word in node.words for part in word)
    )


def output_of(argv: list[Arg], cwd: str | None, piped: Listing | None) -> Output | None:
    """Return what is known of the output of a command that `is_literal`."""
    if cwd is None or not all(arg.known for arg in argv):
        return None
    match words := texts(argv):
        case ["find", *_]:
            return find.printed_listing(argv[1:], cwd)
        case ["git", "ls-files", *_]:
            options = parse(argv[2:], "-zc --cached")
            roots, separator = texts(options.operands) or ["."], "\0" if options.has("-z") else "\n"
            return Listing("git", cwd, tuple(roots), (), separator) if options.all_known else None
        case ["git", "rev-parse", "--show-toplevel"]:
            return RepositoryRoot(cwd)
        case ["git", *rest] if _PRINTS_A_HASH.fullmatch("\0".join(rest)):
            return CommitHash()
        case ["echo" | "printf", *_]:
            return LikelyText(printed(argv, Stdin()) or "")
    is_filtered = piped and piped.separator == "\n" and _FILTER.fullmatch("\0".join(words))
    return piped if is_filtered else None


def likely_words(argv: list[Arg]) -> list[Arg] | None:
    """Return the words that a program probably gets, as in `cat $(echo .env)`, or else None."""
    if not any(isinstance(arg.output, LikelyText) for arg in argv):
        return None
    words: list[Arg] = []
    for arg in argv:
        if isinstance(arg.output, LikelyText):
            words += map(Arg, [arg.output.text] if arg.single else arg.output.text.split())
        else:
            words.append(arg)
    return words


def trust_harmless_outputs(argv: list[Arg], cwd: str | None, effects: Effects) -> list[Arg]:
    """Mark as known the substituted words that cannot make this program do more."""
    words = texts(argv)
    start = 2 if words[1:2] == ["--no-pager"] else 1
    if words[0] == "git" and words[start : start + 1] in (["diff"], ["log"], ["show"]):
        return [
            replace(arg, known=True, output=None)
            if isinstance(arg.output, CommitHash) and _TAKES_NO_VALUE.fullmatch(before)
            else arg
            for before, arg in zip(["", *words], argv, strict=False)
        ]
    # A listing may be no words or many. Only at the end does that not shift other words.
    listing = argv[-1].output
    if (
        isinstance(listing, Listing)
        and listing.cwd == cwd
        and words[0] in readers.READ_EACH_OPERAND
        and not any(map(_FOLLOWS_LINKS.match, words))
        and listings.is_safe_to_read(listing, effects.paths, effects.listed_files)
    ):
        effects.relies_on_listing = True
        effects.read_metadata(Arg("."), cwd)
        return [*argv[:-1], Arg(words[-1], pipe=True, output=listing)]
    return argv
