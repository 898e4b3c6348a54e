"""The command line that an agent's shell runs in place of the original."""

import re
import shlex

from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.entrances.hooks.wrapper import FOLDER_CHANNEL
from twogate.launch import twogate_argv

_MAY_CHANGE_FOLDER = re.compile(r"\b(cd|pushd|popd|source|eval)\b|(^|[;&|({\s])\.\s")
_LONG = 8192


def keeps_folder(event: Event, command: str) -> bool:
    """Whether the command may end in another folder, where the agent would start its next."""
    return adapter_of(event.agent).keeps_folder and bool(_MAY_CHANGE_FOLDER.search(command))


def quoted(command: str) -> str:
    """A line is quoted again by the agent, and the kernel takes only 128 KiB in an argument."""
    single = shlex.quote(command)
    if len(single) < _LONG:
        return single
    return min(single, '"' + re.sub(r'[\\"$`]', r"\\\g<0>", command) + '"', key=len)


def rewritten(event: Event, command: str, socket_path: str, ticket: str) -> str:
    start = shlex.join([*twogate_argv(), "hook", "--run", f"{socket_path}#{ticket}"])
    wrapper = f"{start} {quoted(command)}"
    if not keeps_folder(event, command):
        return wrapper
    return (
        f"{{ _folder=$({wrapper} {FOLDER_CHANNEL}>&1 1>&4 4>&-); }} 4>&1; _status=$?; "
        '[ -d "$_folder" ] && cd -- "$_folder"; (exit $_status)'
    )
