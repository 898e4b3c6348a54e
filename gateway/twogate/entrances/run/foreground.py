"""Relays the command's streams, and forwards signals to it, while it runs."""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import replace

from twogate.entrances.run.streams import Streams
from twogate.errors import GatewayError
from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.executor import Command, Executor

_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_HANDLED = (*_FORWARDED, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)


async def run_in_foreground(
    executor: Executor, command: Command, on_output: Callable[[bytes], None]
) -> tuple[Ending, list[str]]:
    """Run the command to its end. Also return a message for each stream that failed."""
    try:
        streams = await Streams.open(executor, on_output)
    except OSError as error:
        raise GatewayError(f"the command's streams could not be set up ({error})") from error
    received = _catch_signals()
    try:
        streams.relay()
        await executor.start(replace(command, stdio=streams.stdio, terminal=streams.controlling))
        forwarding = asyncio.create_task(_forward(received, executor, streams))
        try:
            ending = await executor.wait()
        finally:
            forwarding.cancel()
            streams.pumps.finish()
        # A slow reader gets all of the output, unless the user has had enough.
        while streams.pumps.busy and (received.empty() or received.get_nowait() not in _STOPPING):
            await asyncio.sleep(0.002)
    finally:
        streams.release()
    return ending, streams.faults


def _catch_signals() -> asyncio.Queue[int]:
    """Queue signals until the loop closes, so that none cuts short the last record."""
    loop, received = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in _HANDLED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
            loop.add_signal_handler(number, received.put_nowait, number)
    return received


async def _forward(received: asyncio.Queue[int], executor: Executor, streams: Streams) -> None:
    while True:
        number = await received.get()
        if number == signal.SIGWINCH:
            streams.resize()
        elif number == signal.SIGCONT:
            # While we were stopped, the user's shell may have put its own settings back.
            streams.release()
            streams.resume()
        elif number == signal.SIGTSTP:
            await _suspend(executor, streams)
        else:
            await executor.send_signal(number)


async def _suspend(executor: Executor, streams: Streams) -> None:
    # The kernel drops SIGTSTP for the leader of a session, which the command is.
    await executor.send_signal(signal.SIGSTOP)
    streams.release()
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
    streams.resume()
    await executor.send_signal(signal.SIGCONT)
