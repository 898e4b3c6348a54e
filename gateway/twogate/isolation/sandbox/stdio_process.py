"""A long-running program, such as an MCP server, that talks over standard input and output."""

import asyncio
import os
from collections.abc import Sequence
from typing import Self

from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.executor import Command, Executor
from twogate.isolation.sandbox.pipes import OutputPipe, streams
from twogate.masking.truncation import ClippedOutput

_TO_EXIT = 1.0


class StdioProcess:
    """A running program and its streams. `ending` is done when it has exited."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    ending: asyncio.Task[Ending]

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._stderr = ClippedOutput(2000)
        self._errors = OutputPipe(self._stderr.add)
        self._stopped = False

    @classmethod
    async def start(cls, executor: Executor, argv: Sequence[str], cwd: str) -> Self:
        """Start the program. The result owns `executor`, which is closed if the start fails."""
        process = cls(executor)
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        process.stdout, process.stdin = await streams(from_it, to_it)
        try:
            stdio = (its_input, its_output, process._errors.writer)
            await executor.start(Command(argv, cwd, executor.env, stdio, serves=True))
        except BaseException:
            process.stdin.close()
            process._errors.close()
            await executor.close()
            raise
        finally:
            os.close(its_input)
            os.close(its_output)
        process.ending = asyncio.create_task(executor.wait())
        return process

    def error_output(self) -> str:
        """Return what the program has written to standard error."""
        if not self._stopped:
            self._errors.read()
        return self._stderr.text().strip()

    async def stop(self) -> None:
        """Close the program's input, give it a second to exit, and then end it."""
        if self._stopped:
            return
        self._stopped = True
        self.stdin.close()
        try:
            await asyncio.wait([self.ending], timeout=_TO_EXIT)
        finally:
            self._errors.close()
            await self.executor.close()
        await self.ending
