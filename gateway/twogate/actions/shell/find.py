"""find: where it looks, and what it does with each match."""

import re
from collections.abc import Iterator
from itertools import takewhile

from twogate.actions.shell.call import HERE, Call, Launch
from twogate.actions.shell.state import Arg, unknown

_ALONE = re.compile(
    r"[()!,]|-(?:a|o|and|or|not|print0?|ls|prune|quit|depth|xdev|mount|true|false|daystart|noleaf"
    r"|ignore_readdir_race|nowarn)"
)
_TESTS = re.compile(r"-(?:empty|readable|writable|executable|nouser|nogroup)")
_WITH_VALUE = re.compile(
    r"-(?:i?name|i?path|i?wholename|i?regex|i?lname|x?type|size|[acm](?:time|min)|perm|user|group"
    r"|uid|gid|links|inum|used|fstype|newer[aBcm]t|maxdepth|mindepth|regextype|printf)"
)
_WITH_FILE = re.compile(r"-(?:[ac]?newer|newer[aBcm][aBcm]|samefile)")
_NOT_NARROWING = ("-type", "-mindepth", "-maxdepth", "-regextype", "-printf")


def find(call: Call) -> None:
    options = list(takewhile(lambda arg: arg.text in ("-H", "-L", "-P", "-E", "--"), call.args))
    args = call.args[len(options) :]
    roots = list(takewhile(lambda arg: not re.match(r"-.|[(!]\Z", arg.text), args))
    call.read_only = all(option.text != "-L" for option in options)
    call.look(*roots or [HERE])
    _Expression(call, roots or [HERE]).follow(iter(args[len(roots) :]))


class _Expression:
    def __init__(self, call: Call, roots: list[Arg]) -> None:
        self._call, self._roots = call, roots
        self._narrowed = self._negated = False
        self._name = "{}"

    def follow(self, words: Iterator[Arg]) -> None:
        call = self._call
        for arg in words:
            word = arg.text
            if _WITH_VALUE.fullmatch(word):
                value = next(words, HERE)
                self._narrowed |= word not in _NOT_NARROWING
                if word in ("-name", "-iname") and not self._negated:
                    self._name = "{}/" + value.text
            elif _WITH_FILE.fullmatch(word) or _TESTS.fullmatch(word):
                self._narrowed = True
                if _WITH_FILE.fullmatch(word):
                    call.look(next(words, HERE))
            elif _ALONE.fullmatch(word):
                self._negated |= word in ("!", "-not")
                self._name = "{}" if word == "-prune" else self._name
            else:
                call.read_only = False
                self._act(word, words)

    def _act(self, word: str, words: Iterator[Arg]) -> None:
        call = self._call
        if word == "-delete":
            call.write(*self._roots, recursive=True, removes=True, some=self._narrowed)
            if self._name != "{}" and call.effects.paths.secrets.covers(self._name):
                call.write(unknown(self._name), removes=True)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.write(next(words, HERE))
        elif word in ("-exec", "-execdir", "-ok", "-okdir"):
            command: list[Arg] = []
            for arg in words:
                if arg.text == ";" or (arg.text == "+" and command and command[-1].text == "{}"):
                    break
                command.append(arg)
            # Which files it is given is not known. With no test, each root is among them.
            for match in [unknown(self._name), *([] if self._narrowed else self._roots[:8])]:
                argv = [_filled(arg, match) for arg in command]
                call.starts.append(Launch(argv, None if word.endswith("dir") else call.cwd))


def _filled(arg: Arg, match: Arg) -> Arg:
    if arg.text == "{}":
        return match
    return unknown(arg.text) if "{}" in arg.text else arg
