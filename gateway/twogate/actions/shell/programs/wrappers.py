"""The programs that run the rest of their arguments as a command, such as `timeout` and `sudo`.

This table is all that Twogate knows of them. It serves the actions of a command, an agent's own
rules, and the completion check. Options are written as `options.py` describes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from twogate.actions.shell.programs.options import parse
from twogate.actions.shell.state import Arg


class Wrapper(NamedTuple):
    options: str = ""
    operands: int = 0
    """How many operands come before the command."""
    is_transparent: bool = False
    """It only runs the command, so it needs no `exec` action of its own."""
    keeps_status: str | None = None
    """The options with which its success proves the command's. None if it is never relied on."""


_TIMEOUT = "-sk= --signal= --kill-after= --foreground"

PROGRAMS = {
    "env": Wrapper(
        "-iv0 -uCS= --ignore-environment --unset= --chdir= --split-string=",
        is_transparent=True,
        keeps_status="",
    ),
    "timeout": Wrapper(
        f"{_TIMEOUT} -v --preserve-status --verbose", 1, is_transparent=True, keeps_status=_TIMEOUT
    ),
    "time": Wrapper(
        "-pv -f= -o=w --format= --output=w --portability --verbose",
        is_transparent=True,
        keeps_status="",
    ),
    "nice": Wrapper("-# -n= --adjustment=", is_transparent=True, keeps_status=""),
    "ionice": Wrapper("-t -cn= --class= --classdata=", is_transparent=True),
    "nohup": Wrapper(is_transparent=True),
    "stdbuf": Wrapper("-ioe= --input= --output= --error=", is_transparent=True),
    "sudo": Wrapper("-CDghpRrTtUu= --user= --group= --chdir= --host= --prompt="),
    "doas": Wrapper("-uC="),
    "pkexec": Wrapper("--user="),
    "run0": Wrapper("-ugD= --user= --group="),
    **dict.fromkeys(("setsid", "busybox", "unbuffer"), Wrapper()),
    "caffeinate": Wrapper("-tw="),
    "strace": Wrapper("-epsuE= -o=w"),
    **dict.fromkeys(("taskset", "chrt"), Wrapper(operands=1)),
    "chroot": Wrapper("--userspec=", 1),
    "flock": Wrapper("-wE= --timeout=", 1),
}
BUILTINS = {
    "command": Wrapper("-p", is_transparent=True, keeps_status=""),
    **dict.fromkeys(("builtin", "exec"), Wrapper(is_transparent=True)),
}
"""The shell's own wrappers, which can also run its other builtins."""


def proven_command(name: str, args: Sequence[str]) -> tuple[str, ...]:
    """Return the command that must have succeeded if this wrapper did, or () if there is none."""
    wrapper = PROGRAMS.get(name) or BUILTINS.get(name)
    if wrapper is None or wrapper.keeps_status is None:
        return ()
    options = parse([*map(Arg, args)], wrapper.keeps_status, stop=True)
    start = len(args) - len(options.operands) + wrapper.operands
    while name == "env" and start < len(args) and "=" in args[start]:
        start += 1
    # An empty word stands for one that is not known.
    return tuple(args[start:]) if options.all_known and all(args[:start]) else ()
