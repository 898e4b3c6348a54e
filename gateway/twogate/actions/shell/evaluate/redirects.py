"""Works out what a command's redirects read, write and connect to."""

import re

from twogate.actions.shell.effects import Effects
from twogate.actions.shell.evaluate.expansion import Expander
from twogate.actions.shell.programs.network import connect
from twogate.actions.shell.state import Arg, ShellState, Stdin
from twogate.actions.shell.syntax.tree import Redirect

_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/(.+)")


def apply_redirects(
    redirects: tuple[Redirect, ...], state: ShellState, stdin: Stdin, expander: Expander
) -> tuple[Stdin, list[Arg]]:
    """Add their actions. Return the command's input, and the files that get its output."""
    effects, files = expander.effects, []
    for redirect in redirects:
        if redirect.descriptor.startswith("{"):
            effects.opaque(f"a redirect sets the variable {redirect.descriptor}")
        remaining = frozenset() if redirect.descriptor in ("", "0") else stdin.sources
        if redirect.operator in ("<<", "<<<"):
            body = expander.value(redirect.target, state)
            stdin = Stdin(body.sources | remaining, body.text)
            continue
        for target in expander.words([redirect.target], state):
            _open(redirect, target, state, effects)
            if redirect.operator in ("<", "<>") and target.text != "/dev/stdin":
                sources = target.sources | effects.downloads.of(target, state.cwd)
                stdin = Stdin(sources | remaining)
            elif ">" in redirect.operator and redirect.descriptor != "2":
                files.append(target)
    return stdin, files


def _open(redirect: Redirect, target: Arg, state: ShellState, effects: Effects) -> None:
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
