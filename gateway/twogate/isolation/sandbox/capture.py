"""Runs one command to its end and captures its output."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO

from twogate.isolation.executor import Command, Executor
from twogate.isolation.sandbox.pipes import OutputPipe
from twogate.masking.truncation import ClippedOutput
from twogate.model import Outcome, text_block


def input_file(data: bytes) -> IO[bytes]:
    """Return an open file with this content, to use as a command's standard input."""
    if not data:
        return open(os.devnull, "rb")
    # Not `os.memfd_create`, which other systems and conda's builds of Python lack.
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


async def capture(
    executor: Executor,
    argv: Sequence[str],
    *,
    cwd: str,
    stdin: bytes,
    request: str,
    most: int,
    env: Mapping[str, str] | None = None,
) -> Outcome:
    """Run a command and return its outcome, with at most `most` bytes of output.

    Standard output and error share a pipe, so that they keep their order. `request` is the text
    that asked for the command; blocked paths that it names weigh more.
    """
    output = ClippedOutput(most)
    with (
        executor.watch(request) as refusals,
        input_file(stdin) as source,
        contextlib.closing(OutputPipe(output.add)) as drain,
    ):
        stdio = (source.fileno(), drain.writer, drain.writer)
        await executor.start(
            Command(argv, cwd, env or executor.env, stdio, executor.profile.limits.call_time)
        )
        ending = await executor.wait()
    text = output.text()
    outcome = refusals.judge(text, failed=ending.code != 0, ending=ending)
    return replace(outcome, content=(text_block(text),), exit_code=ending.code)
