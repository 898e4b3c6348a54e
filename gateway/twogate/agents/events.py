"""A hook's event, in one shape for all agents."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from twogate.agents.dialect import Stage
from twogate.agents.settings_files import dig
from twogate.errors import InputError
from twogate.model import Caller, JsonObject

_LIST_ARGUMENTS = ("include", "paths", "files", "referenced_image_paths")
_FOLDER_ARGUMENTS = ("dir_path", "directory", "working_directory", "workdir")


@dataclass(frozen=True)
class Event:
    """What an agent told a hook, and what Twogate knows of that agent's process."""

    agent: str
    stage: Stage
    name: str
    """The agent's own name for the event."""
    caller: Caller
    root: str
    """The agent's project root."""
    cwd: str
    payload: JsonObject
    env: Mapping[str, str]
    """The hook's environment, which is the agent's."""
    argv: Sequence[str] = ()
    """The agent's command line. Empty if it has no flag that matters, or cannot be found."""
    tool: str = ""
    arguments: JsonObject = field(default_factory=dict)
    call_id: str = ""
    """The agent's id for the call, where it gives one."""

    def text(self, *keys: str) -> str:
        """Return the text that these keys lead to in the payload, or an empty one."""
        value = dig(self.payload, *keys)
        return value if isinstance(value, str) else ""

    def argument_texts(self, keys: Iterable[str]) -> list[str]:
        """Return the texts in these arguments. Raises InputError if one holds something else."""
        texts: list[str] = []
        for key in keys:
            value = self.arguments.get(key)
            values = value if isinstance(value, list) and key in _LIST_ARGUMENTS else [value]
            if not all(isinstance(each, str | None) for each in values):
                raise InputError(f"the argument {key!r} of {self.tool} is not text")
            texts += filter(None, values)
        return texts

    def is_set(self, argument: str) -> bool:
        """Whether this flag is on. Models sometimes send it as text."""
        return self.arguments.get(argument) in (True, "true")

    @property
    def project(self) -> Path:
        return Path(self.root)

    @property
    def shell_folder(self) -> str:
        """Where the agent will start the call's command."""
        named = self.argument_texts(_FOLDER_ARGUMENTS)
        return os.path.realpath(os.path.join(self.cwd, *named[:1]))

    @property
    def is_planning(self) -> bool:
        """Whether the agent is in plan mode, in which it should change nothing."""
        return self.text("permission_mode") == "plan"

    @property
    def subagent(self) -> str | None:
        """The type and id of the subagent that made the call, if one did."""
        return f"{self.text('agent_type')} {self.text('agent_id')}".strip() or None
