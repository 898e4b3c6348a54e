"""The shell's builtins that change its state, such as `cd` and `export`."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

import msgspec

from twogate.actions.repository import plain_repository_root
from twogate.actions.shell.evaluate.variables import assign
from twogate.actions.shell.programs.invocation import Invocation, Script, texts
from twogate.actions.shell.programs.launchers import script_file
from twogate.actions.shell.programs.options import parse
from twogate.actions.shell.state import Arg, RepositoryRoot, ShellState, either, unknown

_SET = re.compile(r"[-+][euxvE]*(o?)")
_SET_OPTIONS = ("pipefail", "errexit", "nounset", "xtrace", "errtrace", "verbose")


class EndStates(msgspec.Struct, frozen=True):
    """The states that a command may leave, if it succeeds and if it fails."""

    success: list[ShellState]
    failure: list[ShellState]

    @property
    def either(self) -> list[ShellState]:
        return self.success + self.failure


def either_way(*states: ShellState) -> EndStates:
    return EndStates(list(states), list(states))


def _cd(call: Invocation, state: ShellState) -> EndStates:
    options = parse(call.args, "-LPe", stop=True)
    target = options.operands[0] if options.operands else state.get("HOME")
    stacked = call.name != "cd" and (not options.operands or target.text.startswith("+"))
    call.transparent = True
    if stacked or target.text == "-" or not options.all_known or len(options.operands) > 1:
        target = unknown(f"that `{call.name}` returns to")
    # If `git rev-parse --show-toplevel` fails, `cd ""` stays where it is. Unquoted, it goes home.
    root = target.output if target.single else None
    if isinstance(root, RepositoryRoot) and (top := plain_repository_root(root.cwd)):
        call.read_metadata(Arg(top))
        return EndStates([replace(state, cwd=top), state], [state])
    if not target.known or (state.cwd is None and not os.path.isabs(target.text)):
        call.read_metadata(target)
        return EndStates([replace(state, cwd=None)], [state])
    path = os.path.join(state.cwd or "", target.text)
    # Bash drops `..` with the name before it, and follows links only if that fails.
    places = [os.path.normpath(path)]
    physical = call.effects.resolve("read", Arg(path), None)
    if physical is None:
        return EndStates([replace(state, cwd=None)], [state])
    real = physical.facts["path"]
    if options.has("-P") or os.path.realpath(places[0]) != real:
        places.append(real)
    call.read_metadata(*map(Arg, places))
    can_enter = os.path.isdir(real) and os.access(real, os.X_OK)
    is_open = can_enter and not call.effects.has_written(real)
    failed = replace(state, is_unlikely=True) if is_open else state
    return EndStates([replace(state, cwd=place) for place in places], [failed])


def _declare(call: Invocation, state: ShellState) -> EndStates:
    options = parse(call.args, "-rx", stop=True)
    call.transparent = options.all_known and bool(options.operands)
    # These can fail and leave the old value, or make later assignments fail.
    if not options.all_known or options.has("-r") or call.name == "readonly":
        call.opaque(f"`{call.name}` changes how variables behave")
    before, exported = state, call.name == "export" or options.has("-x")
    for arg in options.operands:
        name, equals, text = arg.text.partition("=")
        value = arg.part(text) if equals else either(name, state.get(name), Arg(""))
        value = state.get(name) if call.name == "export" and not equals else value
        if value.text.startswith("(") or (value.sources and not value.single):
            value = replace(value, known=False)
        state = assign(call.effects, state, name, value, exported=exported)
    return either_way(state, before) if call.name == "local" else either_way(state)


def _read(call: Invocation, state: ShellState) -> EndStates:
    options = parse(call.args, "-rs -dnNptu=" if call.name == "read" else "-v")
    call.transparent = options.all_known and all(arg.known for arg in call.args)
    if not call.transparent or (call.name == "unset" and state.functions):
        call.opaque(f"what `{call.name}` changes is not known")
    for name in texts(options.operands):
        value = unknown(f"${name}", call.stdin.sources)
        if options.has("-n -N -t -u"):  # With these it can give up before it assigns.
            value = either(name, value, state.get(name))
        state = assign(call.effects, state, name, value)
    return either_way(state)


def _set(call: Invocation, state: ShellState) -> EndStates:
    words = iter(texts(call.args))
    call.transparent = bool(call.args)
    for word in words:
        found = _SET.fullmatch(word)
        if not found or len(word) < 2 or (found[1] and next(words, "") not in _SET_OPTIONS):
            call.transparent = False
            return _unmodelled(call, replace(state, arguments=None))
    return either_way(state)


def _shift(call: Invocation, state: ShellState) -> EndStates:
    call.transparent = True
    return either_way(replace(state, arguments=None))


def _source(call: Invocation, state: ShellState) -> EndStates:
    args = call.args[1:] if texts(call.args[:1]) == ["--"] else call.args
    script_file(call, args[0] if args else None, is_shell=True)
    if args:
        call.effects.load(args[0], call.cwd)
    return _unmodelled(call, state)


def _stores_code(call: Invocation, state: ShellState) -> EndStates:
    operands = parse(call.args, "", stop=True).operands
    if call.name == "trap":
        call.starts += [Script(code.text, known=code.known) for code in operands[:-1][:1]]
    else:
        call.starts += [Script(arg.text.partition("=")[2], known=arg.known) for arg in operands]
    return _unmodelled(call, state)


def _wait(call: Invocation, state: ShellState) -> EndStates:
    call.transparent = not call.args
    return _unmodelled(call, state) if call.args else either_way(state)


def _unmodelled(call: Invocation, state: ShellState) -> EndStates:
    call.opaque(f"`{call.name}` can change what the commands after it do")
    return either_way(state)


BUILTINS: dict[str, Callable[[Invocation, ShellState], EndStates]] = {
    **dict.fromkeys(("cd", "pushd", "popd"), _cd),
    **dict.fromkeys(("export", "declare", "typeset", "local", "readonly"), _declare),
    **dict.fromkeys(("read", "unset"), _read),
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("trap", "alias"), _stores_code),
    **dict.fromkeys(("shopt", "hash", "enable", "let", "mapfile", "readarray"), _unmodelled),
    **dict.fromkeys(("getopts", "bind", "fc", "compgen", "complete", "jobs"), _unmodelled),
    "set": _set,
    "shift": _shift,
    "wait": _wait,
}
