"""The gateway's side of the wrapper: the command line that starts it, and the answer to it.

Only Linux has what `tools.wrapped` imports, and only there is a command wrapped, so it loads late.
"""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import Mapping

from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.entrances.hooks import wire
from twogate.entrances.hooks.open_calls import OpenCall
from twogate.entrances.hooks.wrapper import FOLDER_CHANNEL, NOT_RUN
from twogate.feedback.masks import MASKED_NOTE
from twogate.formats.text import visible
from twogate.launch import twogate_argv

_MAY_CHANGE_FOLDER = re.compile(r"\b(cd|pushd|popd|source|eval)\b|(^|[;&|({\s])\.\s")


def wrapper_line(event: Event, command: str, socket_path: str, ticket: str) -> str:
    """Return the command line that the agent's shell runs in place of the original."""
    from twogate.tools.wrapped.command import quoted

    start = shlex.join([*twogate_argv(), "hook", "--run", f"{socket_path}#{ticket}"])
    wrapper = f"{start} {quoted(command)}"
    if not _keeps_folder(event, command):
        return wrapper
    return (
        f"{{ _folder=$({wrapper} {FOLDER_CHANNEL}>&1 1>&4 4>&-); }} 4>&1; _status=$?; "
        '[ -d "$_folder" ] && cd -- "$_folder"; (exit $_status)'
    )


async def run_for_wrapper(
    call: OpenCall,
    cwd: str,
    env: Mapping[str, str],
    stdio: tuple[int, ...],
    gone: asyncio.Future[None],
) -> bytes:
    """Have the gateway run the call's command, and return the message that ends the wrapper."""
    from twogate.tools.wrapped.command import WrappedCommand

    gateway, event, adapter = call.gateway, call.event, adapter_of(call.event.agent)
    text, in_background = event.arguments["command"], adapter.runs_in_background(event)
    command = WrappedCommand(
        gateway.isolator,
        gateway.settings.limits.output,
        event.caller,
        text,
        cwd,
        env,
        stdio,
        gone,
        reports_folder=_keeps_folder(event, text),
        in_background=in_background,
        may_outlast_call=in_background or adapter.commands_outlast_calls,
    )
    result = await gateway.handovers.run(call.admitted, command.run_in)
    remark = result.message if result.noteworthy else ""
    status = NOT_RUN if result.exit_code is None else result.exit_code
    if not remark and (meaning := adapter.meaning_of_status(text, status)):
        status, remark = 0, f"exit status {status}, which here means: {meaning}."
    if command.has_masked and not result.masked:  # in a part that is too long to record
        remark = f"{remark} {MASKED_NOTE}".lstrip()
    if remark and not command.at_line_start:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(os.write, stdio[2], b"\n")
    return wrapper_answer(status, remark, command.last_folder)


def wrapper_answer(status: int, remark: str, folder: str = "") -> bytes:
    """Pack the wrapper's exit status, a remark for the model, and the command's last folder."""
    remark = remark and visible(f"Twogate: {remark}\n", keep="\n\t")
    return wire.pack(wire.DONE, b"%d" % status, remark.encode(), os.fsencode(folder))


def _keeps_folder(event: Event, command: str) -> bool:
    """Whether the command may end in another folder, where the agent would start its next."""
    return adapter_of(event.agent).keeps_folder and bool(_MAY_CHANGE_FOLDER.search(command))
