"""Programs that run other programs or code: wrappers, shells and interpreters."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from twogate.actions.shell.programs import package_managers
from twogate.actions.shell.programs.invocation import Examiner, Invocation, Launch, Script, texts
from twogate.actions.shell.programs.options import Options, parse
from twogate.actions.shell.programs.plain_code import is_plain
from twogate.actions.shell.state import Arg, joined, unknown

_XARGS = (
    "-0rtx -ILnPsdE= -ile=? -a=r --null --no-run-if-empty --verbose --max-args= --max-procs= "
    "--max-lines=? --delimiter= --replace=? --arg-file=r"
)
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "ash", "mksh", "fish", "csh", "tcsh")
_NOT_POSIX = re.compile(r"\$['\"]|\[\[|\(\(|&>|\{[^}]*(?:,|\.\.)|\+=|\b(?:function|time)\b")
_LONGEST_TEXT = 1 << 17
_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
# Each interpreter's options, and those of them whose value is code.
_INTERPRETERS = {
    "python": ("-cmWX=", "-c"),
    "node": (
        "-epr= --eval= --print= --require= --import= --input-type= --env-file=l",
        "-e -p --eval --print",
    ),
    "perl": ("-eE= -iIMmF=?", "-e -E"),
    "ruby": ("-erI= -i=?", "-e"),
    "php": ("-rd= -f=r", "-r"),
    "lua": ("-el=", "-e"),
    "pwsh": ("-c=", "-c"),
}


class _Wrapper(NamedTuple):
    """A program that runs the rest of its arguments as a command, such as `timeout` or `sudo`."""

    options: str = ""
    operands: int = 0
    """How many operands come before the command."""
    is_transparent: bool = False
    """It only runs the command, so it needs no `exec` action of its own."""
    keeps_status: str | None = None
    """The options with which its success proves the command's. None if it is never relied on."""


_TIMEOUT = "-sk= --signal= --kill-after= --foreground"
# This serves the actions of a command, an agent's own rules, and the completion check.
_WRAPPERS = {
    "env": _Wrapper(
        "-iv0 -uCS= --ignore-environment --unset= --chdir= --split-string=",
        is_transparent=True,
        keeps_status="",
    ),
    "timeout": _Wrapper(
        f"{_TIMEOUT} -v --preserve-status --verbose", 1, is_transparent=True, keeps_status=_TIMEOUT
    ),
    "time": _Wrapper(
        "-pv -f= -o=w --format= --output=w --portability --verbose",
        is_transparent=True,
        keeps_status="",
    ),
    "nice": _Wrapper("-# -n= --adjustment=", is_transparent=True, keeps_status=""),
    "ionice": _Wrapper("-t -cn= --class= --classdata=", is_transparent=True),
    "nohup": _Wrapper(is_transparent=True),
    "stdbuf": _Wrapper("-ioe= --input= --output= --error=", is_transparent=True),
    "sudo": _Wrapper("-CDghpRrTtUu= --user= --group= --chdir= --host= --prompt="),
    "doas": _Wrapper("-uC="),
    "pkexec": _Wrapper("--user="),
    "run0": _Wrapper("-ugD= --user= --group="),
    **dict.fromkeys(("setsid", "busybox", "unbuffer"), _Wrapper()),
    "caffeinate": _Wrapper("-tw="),
    "strace": _Wrapper("-epsuE= -o=w"),
    **dict.fromkeys(("taskset", "chrt"), _Wrapper(operands=1)),
    "chroot": _Wrapper("--userspec=", 1),
    "flock": _Wrapper("-wE= --timeout=", 1),
}
BUILTIN_WRAPPERS = {
    "command": _Wrapper("-p", keeps_status=""),
    **dict.fromkeys(("builtin", "exec"), _Wrapper()),
}
"""The shell's own wrappers, which can also run its other builtins."""


def proven_command(name: str, args: Sequence[str]) -> tuple[str, ...]:
    """Return the command that must have succeeded if this wrapper did, or () if there is none."""
    wrapper = _WRAPPERS.get(name) or BUILTIN_WRAPPERS.get(name)
    if wrapper is None or wrapper.keeps_status is None:
        return ()
    options = parse([*map(Arg, args)], wrapper.keeps_status, stop=True)
    start = len(args) - len(options.operands) + wrapper.operands
    while name == "env" and start < len(args) and "=" in args[start]:
        start += 1
    # An empty word stands for one that is not known.
    return tuple(args[start:]) if options.all_known and all(args[:start]) else ()


def _launch(call: Invocation, words: list[Arg], cwd: str | None, *extra: tuple[str, Arg]) -> None:
    settings = list(takewhile(lambda arg: "=" in arg.text, words))
    pairs = [(a.text.partition("=")[0], a.part(a.text.partition("=")[2])) for a in settings]
    if command := words[len(settings) :]:
        call.starts.append(Launch(command, cwd, (*extra, *pairs)))


def _is_understood(call: Invocation, options: Options, command: list[Arg]) -> bool:
    """Whether every option and word before the command that it runs is known."""
    own = call.args[: len(call.args) - len(command)]
    return options.all_known and all(arg.known for arg in own)


def _wrapper(call: Invocation) -> None:
    wrapper = _WRAPPERS[call.name]
    options = call.options(wrapper.options, stop=True)
    command = options.operands[wrapper.operands :]
    if call.name == "flock" and texts(command[:1]) == ["-c"]:
        _code(call, joined(command[1:2]))
    elif call.name == "sudo":
        _launch(call, command, call.cwd)
    elif command:
        call.starts.append(Launch(command, call.cwd))
    plain = _is_understood(call, options, command)
    call.transparent = wrapper.is_transparent and plain and bool(command)


def _env(call: Invocation) -> None:
    options, cwd = parse(call.args, _WRAPPERS["env"].options, stop=True), call.cwd
    words = options.operands
    for text in reversed(texts(options.values("-S --split-string"))):
        if len(text) > _LONGEST_TEXT:
            call.effects.unfollowed(f"env splits more than {_LONGEST_TEXT:,} characters")
        try:
            words = [*map(Arg, shlex.split(text[:_LONGEST_TEXT])), *words]
        except ValueError:
            words = [unknown(text), *words]
    for folder in options.values("-C --chdir")[-1:]:
        call.read_metadata(folder)
        cwd = os.path.join(cwd, folder.text) if cwd and folder.known else None
    emptied = texts(words[:1]) == ["-"]
    if emptied or options.has("-i --ignore-environment -S --split-string"):
        call.opaque("env changes the whole environment")
    unset = ((name, Arg("")) for name in texts(options.values("-u --unset")))
    _launch(call, words[emptied:], cwd, *unset)
    splits = any(not arg.single for arg in takewhile(lambda arg: "=" in arg.text, words))
    plain = _is_understood(call, options, options.operands) and not splits
    call.transparent = plain and bool(call.starts)


def _xargs(call: Invocation) -> None:
    options = call.options(_XARGS, stop=True)
    stdin, listing = call.stdin, call.stdin.listing
    separator = "\0" if options.has("-0 --null") else "\n"
    plain = options.all_known and not options.has("-a -d -e -E --arg-file --delimiter")
    if listing and (not plain or listing.separator != separator):
        listing = None
    item = replace(unknown(listing.placeholder if listing else "{}", stdin.sources), output=listing)
    call.starts.append(Launch(_with_item(options, item), call.cwd))
    text, replaces = stdin.text or "", options.has("-I -i --replace")
    # With -I, the whole command is made anew for each word.
    room = _LONGEST_TEXT // (1 + replaces * len(joined(options.operands).text) // 128)
    if len(text) > room:
        call.effects.unfollowed(f"this xargs is given more than {room:,} characters")
    elif likely := [*map(Arg, re.findall(r"""[^\s'"]+""", text))]:
        if replaces:
            call.starts += (Launch(_with_item(options, word), call.cwd) for word in likely)
        else:
            call.starts.append(Launch([*(options.operands or [Arg("echo")]), *likely], call.cwd))
    call.transparent = _is_understood(call, options, options.operands)


def _with_item(options: Options, item: Arg) -> list[Arg]:
    """Return the command that xargs runs for one item."""
    command, replaces = options.operands or [Arg("echo")], options.has("-I -i --replace")
    if replaces:
        mark = (texts(options.values("-I -i --replace")) or ["{}"])[-1]
        command = [_replaced(arg, mark, item) if mark in arg.text else arg for arg in command]
    if not replaces or options.has("-n -L -l --max-args --max-lines"):
        command = [*command, item]
    return command


def _replaced(arg: Arg, mark: str, item: Arg) -> Arg:
    if arg.text == mark and arg.known:
        return item
    if item.known:
        return arg.part(arg.text.replace(mark, item.text))
    return unknown(arg.text, item.sources)


def _code(call: Invocation, code: Arg, arguments: tuple[Arg, ...] | None = None) -> None:
    """Note that the program runs this shell code."""
    call.fed_by(code.sources)
    if not code.known:
        call.opaque(f"the code that {call.name} runs is not known")
    # What is not known stands as it was written, so the rest can still be read.
    call.starts.append(Script(code.text, arguments, code.known))


def _watch(call: Invocation) -> None:
    _code(call, joined(parse(call.args, "-n= --interval=", stop=True).operands))


def _su(call: Invocation) -> None:
    for code in parse(call.args, "-cgsu= --command=").values("-c --command"):
        _code(call, code)


def script_file(call: Invocation, file: Arg | None, *, is_shell: bool) -> None:
    """Note that the program runs the code in this file, or for None that on standard input."""
    if file is None or file.text in _STANDARD_INPUT:
        call.fed_by(call.stdin.sources)
        call.opaque(f"{call.name} runs whatever its input holds")
        if is_shell and call.stdin.text is not None:
            call.starts.append(Script(call.stdin.text))
    elif file.pipe:
        call.fed_by(file.sources)
        call.opaque(f"{call.name} runs whatever another command prints")
    else:
        call.read(file)
        call.fed_by(call.effects.downloads.of(file, call.cwd))


def _shell(call: Invocation) -> None:
    args = [a.part("-" + a.text[1:]) if re.match(r"\+[a-zA-Z]", a.text) else a for a in call.args]
    spec = "-ceuxvl -oO= --login --norc --noprofile --rcfile=r --init-file=r"
    options = call.options(spec, args, stop=True)
    operands = options.operands
    if options.has("--version --help"):
        return
    if not options.has("-c"):
        script_file(call, None if options.has("-s") or not operands else operands[0], is_shell=True)
    elif operands:
        _code(call, operands[0], tuple(operands[2:]) if all(a.single for a in operands) else None)
        usual = set(texts(options.values("-o"))) <= {"pipefail", "errexit", "nounset", "xtrace"}
        usual &= options.all_known and not options.has("-O --rcfile --init-file")
        known = all(arg.known for arg in args[: len(args) - len(operands) + 1])
        if not (is_alike := _reads_as_bash(call.name, operands)) and known:
            call.opaque(f"{call.name} may read this code in another way than bash does")
        call.transparent = usual and known and is_alike


def _reads_as_bash(shell: str, operands: list[Arg]) -> bool:
    code = operands[0].text
    is_posix = shell in ("sh", "dash") and len(code) <= 65536 and not _NOT_POSIX.search(code)
    # fish takes options after its code too.
    return shell == "bash" or is_posix or (len(operands) == 1 and is_plain(shell, code))


def _interpreter(call: Invocation) -> None:
    spec, inline = _INTERPRETERS[call.name]
    args = call.args
    if call.name == "python":
        # Its own options end with the module or the code.
        ends = (n for n, arg in enumerate(args) if re.match(r"-[bBdEiIOPqsSuv]*[cm]", arg.text))
        if (at := next(ends, None)) is not None:
            end = at + 1 + bool(re.fullmatch(r"-[bBdEiIOPqsSuv]*[cm]", args[at].text))
            own = parse(args[:end], spec, stop=True)
            if own.values("-m"):
                call.set_subcommand(module := [*own.values("-m"), *args[end:]])
                if module[0].text in package_managers.PYTHON_RUNNERS:
                    call.starts.append(Launch(module, call.cwd))
                return
            args = args if own.operands else args[:end]
    options = call.options(spec, args, stop=True)
    if code := options.values(inline):
        call.fed_by(joined(code).sources)
        if call.name in ("perl", "ruby") and options.has("-i -n -p"):
            call.read(*options.operands)
            call.write(*options.operands if options.has("-i") else ())
    elif options.operands:
        script_file(call, options.operands[0], is_shell=False)
    elif call.stdin.sources or call.stdin.text is not None or not args:
        script_file(call, None, is_shell=False)


EXAMINERS: dict[str, Examiner] = {
    **dict.fromkeys(_WRAPPERS, _wrapper),
    **dict.fromkeys(_SHELLS, _shell),
    **dict.fromkeys(_INTERPRETERS, _interpreter),
    **package_managers.EXAMINERS,
    **dict.fromkeys(("su", "runuser"), _su),
    "env": _env,
    "xargs": _xargs,
    "watch": _watch,
}
RUNS_OTHERS = frozenset({*EXAMINERS, *BUILTIN_WRAPPERS, "eval"})
"""Every command whose arguments may hold another command."""
