"""find: where it looks, and what it does with each match."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from operator import length_hint

from twogate.actions.limits import WorkLimit
from twogate.actions.shell.listings import TAKES_FILE, TAKES_VALUE, ListedFiles
from twogate.actions.shell.programs.invocation import HERE, Invocation, Launch, texts
from twogate.actions.shell.state import Arg, Listing, unknown

_ALONE = re.compile(
    r"[()!,]|-(?:a|o|and|or|not|print0?|ls|prune|quit|depth|xdev|mount|true|false|daystart|noleaf"
    r"|ignore_readdir_race|nowarn)"
)
_TESTS = re.compile(r"-(?:empty|readable|writable|executable|nouser|nogroup)")
_MOST_WORDS = 100_000
_PRINTING = ("-print", "-print0", "-printf", "-ls")
_NOT_NARROWING = ("-type", "-mindepth", "-maxdepth", "-regextype", "-printf")


def find(call: Invocation) -> None:
    options = list(takewhile(lambda arg: arg.text in ("-H", "-L", "-P", "-E", "--"), call.args))
    args = call.args[len(options) :]
    roots = _roots(args)
    call.read_only = all(option.text != "-L" for option in options)
    call.read_metadata(*roots or [HERE])
    _Expression(call, roots or [HERE]).follow(iter(args[len(roots) :]))


def _roots(args: list[Arg]) -> list[Arg]:
    return list(takewhile(lambda arg: not re.match(r"-.|[(!]\Z", arg.text), args))


def _listing(args: list[Arg], cwd: str | None, separator: str) -> Listing | None:
    """Return the files that pass these words, or None unless all of them are plain tests."""
    roots = texts(_roots(args))
    tests = texts(args[len(roots) :])
    words = iter(tests)
    for word in words:
        if word in _PRINTING:
            return None
        if TAKES_VALUE.fullmatch(word) or TAKES_FILE.fullmatch(word):
            if next(words, None) is None:
                return None
        elif not _ALONE.fullmatch(word) and not _TESTS.fullmatch(word):
            return None
    if cwd is None or not all(arg.known for arg in args):
        return None
    listing = Listing("find", cwd, tuple(roots or ["."]), tuple(tests), separator)
    if "-name" in tests[:-1] and {"!", "-not", "-o", "-or"}.isdisjoint(tests):
        return replace(listing, placeholder="{}/" + tests[tests.index("-name") + 1])
    return listing


def printed_listing(args: list[Arg], cwd: str) -> Listing | None:
    """Return the files that `find` prints, if printing is all that it does."""
    last = "".join(texts(args[-1:]))
    if last in ("-print", "-print0"):
        return _listing(args[:-1], cwd, "\0" if last == "-print0" else "\n")
    return _listing(args, cwd, "\n")


class _Expression:
    """Reads find's tests and actions from left to right."""

    def __init__(self, call: Invocation, roots: list[Arg]) -> None:
        self._call, self._roots = call, roots
        self._narrowed = self._negated = False
        self._name = "{}"
        self._words = WorkLimit(_MOST_WORDS)

    def follow(self, words: Iterator[Arg]) -> None:
        call = self._call
        for arg in words:
            word = arg.text
            if TAKES_VALUE.fullmatch(word):
                value = next(words, HERE)
                self._narrowed |= word not in _NOT_NARROWING
                if word in ("-name", "-iname") and not self._negated:
                    self._name = "{}/" + value.text
            elif TAKES_FILE.fullmatch(word) or _TESTS.fullmatch(word):
                self._narrowed = True
                if TAKES_FILE.fullmatch(word):
                    call.read_metadata(next(words, HERE))
            elif _ALONE.fullmatch(word):
                self._negated |= word in ("!", "-not")
                self._name = "{}" if word == "-prune" else self._name
            else:
                # The command that it runs gets actions of its own.
                call.read_only &= word == "-exec"
                self._act(word, words)

    def _act(self, word: str, words: Iterator[Arg]) -> None:
        call = self._call
        if word == "-delete":
            listing = _listing(call.args[: -length_hint(words) - 1], call.cwd, "\0")
            paths = call.effects.paths
            gone = ListedFiles(listing=listing, paths=paths, inner=None) if listing else None
            call.write(*self._roots, recursive=True, removes=True, some=self._narrowed, search=gone)
            if self._name != "{}" and call.effects.paths.secrets.covers(self._name):
                call.write(unknown(self._name), removes=True)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.write(next(words, HERE))
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            before = call.args[: -length_hint(words) - 1]
            command: list[Arg] = []
            for arg in words:
                if arg.text == ";" or (arg.text == "+" and command and command[-1].text == "{}"):
                    break
                command.append(arg)
            # Which files it is given is not known. With no test, each root is among them.
            if texts(before[-1:]) == ["-print"] and _listing(before[:-1], call.cwd, "\0"):
                before = [*before[:-1], Arg("-true")]
            found = replace(unknown(self._name), output=_listing(before, call.cwd, "\0"))
            for match in [found, *([] if self._narrowed else self._roots)]:
                if not self._words.spend(len(command)):
                    call.effects.unfollowed(f"find runs more than {_MOST_WORDS:,} words")
                    return
                argv = [_filled(arg, match) for arg in command]
                call.starts.append(Launch(argv, None if word.endswith("dir") else call.cwd))


def _filled(arg: Arg, match: Arg) -> Arg:
    if arg.text == "{}":
        return match
    return unknown(arg.text) if "{}" in arg.text else arg
