"""A command as the wrapper hands it over. Unlike its neighbours, this loads on every system."""

import asyncio
import re
import shlex
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from twogate.model import Caller

_LONG = 8192


@dataclass(frozen=True)
class Request:
    """A command, with the folder, environment and streams of the wrapper that stands in for it."""

    caller: Caller
    command: str
    cwd: str
    env: Mapping[str, str]
    stdio: tuple[int, ...]
    gone: asyncio.Future[None]
    """Done once the wrapper has been killed."""
    _: KW_ONLY
    reports_folder: bool
    """The agent wants to know the folder that the command ends in."""
    in_background: bool
    """The agent asked for it to run in the background, so it has no time limit."""
    may_outlast_call: bool
    """It may be a server that the session's later commands need."""


def quoted(command: str) -> str:
    """Quote a command briefly: an agent quotes it again, and an argument holds only 128 KiB."""
    single = shlex.quote(command)
    if len(single) < _LONG:
        return single
    return min(single, '"' + re.sub(r'[\\"$`]', r"\\\g<0>", command) + '"', key=len)
