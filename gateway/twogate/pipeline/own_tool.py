"""A tool that Twogate only admits, because its caller is the one to run it."""

from collections.abc import Callable
from dataclasses import dataclass

from twogate.actions.files import Paths
from twogate.agents.events import Event
from twogate.model import Action, AgentSandbox, Intent, Ruling, Tool


@dataclass(frozen=True)
class OwnTool:
    """An agent's own tool, or a function of a program that uses the library."""

    tool: Tool
    """If its definition has an `inputSchema`, the arguments must fit it."""
    intent: Callable[[Paths], Intent] = lambda _: Intent((Action("call"),))
    """What a call to it would do. May raise InputError."""
    wrappable: bool = False
    """The caller can hand the running back to Twogate, which then isolates it."""
    sandbox: Callable[[Paths], AgentSandbox | None] | None = None
    """Finds the caller's own sandbox, if that may be what runs it."""
    prompts: bool | Callable[[], bool] = False
    """The caller asks its own user about an `ask`, in place of Twogate's approvals. A function
    is called only for an `ask`, so that other calls do not pay for finding out."""
    event: Event | None = None
    """Set if a coding agent's hook reported the call. Its own rules then apply too."""
    objection: Ruling | None = None
    """Set if it is already known that the call must be denied, so that it is only recorded."""
