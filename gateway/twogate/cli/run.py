"""`twogate run`."""

import asyncio
import os
import sys
from typing import Annotated

import typer

from twogate.cli.options import ConfigOption
from twogate.cli.output import warn
from twogate.config.folders import local_principal
from twogate.config.load import load_settings
from twogate.entrances.call_shapes import new_session_id
from twogate.entrances.run.application import run_application
from twogate.errors import GatewayError, UsageError
from twogate.model import Caller

Words = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND", help="The program and its arguments.")
]
ProfileOption = Annotated[
    str | None, typer.Option("--profile", metavar="P", help="Default: the config's `profile`.")
]


def run(command: Words, profile: ProfileOption = None, config: ConfigOption = None) -> None:
    _fill_closed_streams()
    if not command[0]:
        raise UsageError("name the program after --")
    settings = load_settings(config)
    name = settings.profile if profile is None else profile
    if name not in settings.profiles:
        raise UsageError(
            f"there is no profile '{name}'; choose from {', '.join(settings.profiles)}"
        )
    chosen = None if profile is None else settings.profiles[name]
    caller = Caller(local_principal(), new_session_id())
    try:
        finished = asyncio.run(run_application(settings, chosen, caller, command))
    except GatewayError as error:
        raise UsageError(f"nothing was run: {error}") from error
    _print_remarks(finished.remarks)
    raise typer.Exit(finished.status)


def _fill_closed_streams() -> None:
    """Open /dev/null as each closed standard stream, so that the log cannot become one."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _print_remarks(remarks: tuple[str, ...]) -> None:
    try:
        for remark in remarks if sys.stderr else ():
            warn(remark)
    except OSError:
        # Nobody is reading. Python would try again as it exits, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
