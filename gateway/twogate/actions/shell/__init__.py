"""From a shell command to its actions."""

from twogate.actions.files import Paths
from twogate.errors import InputError
from twogate.model import Action


def command_actions(command: str, paths: Paths, cwd: str | None) -> tuple[Action, ...]:
    """What bash would do, starting in `cwd`, or in an unknown folder for None. Never empty."""
    if "\0" in command:
        raise InputError("a command cannot hold a NUL character")
    return (Action("opaque", {"why": "a shell command can do anything"}),)
