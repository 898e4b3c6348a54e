"""Runs the user's own programs, outside the sandbox, on behalf of a process inside."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from twogate.errors import GatewayError
from twogate.isolation.plan.user_git.scripts import paths_in
from twogate.isolation.requester import Requester
from twogate.isolation.sandbox.pipes import OutputPipe

_LONGEST_OUTPUT = 4 << 20
# These would point git at a repository, make it print credentials, or take the user's terminal.
_LEFT_OUT = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|CONFIG|TRACE\w*|CURL_VERBOSE)|(OLD)?PWD|GPG_TTY"
    r"|TWOGATE_\w*"
)
_KEPT = re.compile(r"HOME|GIT_CONFIG_(KEY|VALUE)_\d+")
_WORDS = re.compile(r"""[^\s"'`;|&<>(){}=,:!]+""")


class Ended(NamedTuple):
    status: int
    output: bytes
    errors: bytes


class Outside:
    """The user's programs and variables, less all that the agent can write."""

    def __init__(self, requester: Requester) -> None:
        self.requester, self.writable = requester, requester.writable
        given = requester.outside
        self.env = {
            name: value
            for name, value in given.items()
            if _KEPT.fullmatch(name) or not (_LEFT_OUT.fullmatch(name) or self._leads_in(value))
        }
        """For a program that starts in `/`, so that no relative path leads into the project."""
        folders = filter(os.path.isabs, os.get_exec_path(given))
        self.env["PATH"] = os.pathsep.join(f for f in folders if not self.writable.touches(f))
        self.env["PATH"] = self.env["PATH"] or os.defpath

    def _leads_in(self, text: str) -> bool:
        if "/" not in text:
            return False
        paths = {text, os.path.expanduser(text), *paths_in(text)}
        return any(map(self.writable.touches, filter(os.path.isabs, paths)))

    def is_users_file(self, path: str) -> bool:
        """Return whether the agent can neither write this path nor make it lead elsewhere."""
        return os.path.isabs(path) and not self.writable.touches(path)

    def is_users_command(self, code: str) -> bool:
        """Return whether shell code names no file or program that the agent can write."""
        words = _WORDS.findall(code)
        is_relative = any(word.startswith(("./", "../")) for word in words)
        found = (self._which(word) for word in words if "/" not in word)
        is_planted = any(each and not self.is_users_file(each) for each in found)
        return not (is_relative or is_planted or self._leads_in(code))

    def _which(self, name: str) -> str | None:
        return shutil.which(name, path=self.env["PATH"])

    def program(self, name: str) -> str:
        """Return the path of a program. Raises GatewayError unless it is the user's own."""
        path = os.path.expanduser(name) if "/" in name else self._which(name)
        if path is None:
            raise GatewayError(
                f"{name} is not on PATH outside the folders that the agent can write"
            )
        if not self.is_users_file(path):
            raise GatewayError(f"the agent can write {name}, so it is not run outside the sandbox")
        return path

    @contextlib.asynccontextmanager
    async def started(
        self, argv: Sequence[str], streams: tuple[int, int, int], env: Mapping[str, str]
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start a program with no terminal, and end it afterwards. `env` adds to the variables."""
        process = await asyncio.create_subprocess_exec(
            *(self.program(argv[0]), *argv[1:]),
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd="/",
            env={**self.env, **env},
            start_new_session=True,
        )
        try:
            yield process
        finally:
            await _stop(process)

    async def run(
        self,
        argv: Sequence[str],
        data: bytes = b"",
        *,
        within: float,
        env: Mapping[str, str] | None = None,
    ) -> Ended:
        """Run a program on this input. After `within` seconds it is ended, with TimeoutError."""
        output, errors = bytearray(), bytearray()

        def pipe_to(kept: bytearray) -> "contextlib.closing[OutputPipe]":
            return contextlib.closing(
                OutputPipe(lambda more: kept.extend(more[: _LONGEST_OUTPUT - len(kept)]))
            )

        # asyncio's own pipes would wait for a daemon that the program starts, as gpg does.
        with pipe_to(output) as first, pipe_to(errors) as second:
            streams = (asyncio.subprocess.PIPE, first.writer, second.writer)
            async with self.started(argv, streams, env or {}) as process:
                assert process.stdin is not None
                process.stdin.write(data)
                process.stdin.close()
                status = await asyncio.wait_for(process.wait(), within)
        return Ended(status, bytes(output), bytes(errors))


async def _stop(process: asyncio.subprocess.Process) -> None:
    """End it with its group, if it still runs. git removes its lock files if it is asked first."""
    if process.returncode is not None:
        return
    try:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            await asyncio.wait_for(process.wait(), 1)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
