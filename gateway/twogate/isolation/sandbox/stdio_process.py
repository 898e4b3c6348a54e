"""A long-running program, such as an MCP server, that talks over standard input and output."""

import asyncio
import os
from collections.abc import Sequence
from typing import Self

from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.cell import Cell, Clip, Command
from twogate.isolation.sandbox.pipes import Drain, streams

_TO_EXIT = 1.0


class Resident:
    """A running program and its streams. `ending` is done when it has exited."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    ending: asyncio.Task[Ending]

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self._stderr = Clip(2000)
        self._errors = Drain(self._stderr.add)
        self._stopped = False

    @classmethod
    async def start(cls, cell: Cell, argv: Sequence[str], cwd: str) -> Self:
        """Start the program. The result owns `cell`, which is closed if the start fails."""
        resident = cls(cell)
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        resident.stdout, resident.stdin = await streams(from_it, to_it)
        try:
            stdio = (its_input, its_output, resident._errors.writer)
            await cell.start(Command(argv, cwd, cell.env, stdio, serves=True))
        except BaseException:
            resident.stdin.close()
            resident._errors.close()
            await cell.close()
            raise
        finally:
            os.close(its_input)
            os.close(its_output)
        resident.ending = asyncio.create_task(cell.wait())
        return resident

    def complaints(self) -> str:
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
            await self.cell.close()
        await self.ending
