"""What the hook entrance asks of the pipeline, beside the `Gateway` that all entrances use."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.intents import command_of, intent_of
from twogate.agents.registration import MCP_SERVER_NAME
from twogate.agents.secret_files import imported_secret
from twogate.agents.settings_files import dig
from twogate.config.settings import Settings
from twogate.model import Tool, ToolCall
from twogate.pipeline.agent_rules import guards_secrets, names_a_secret, objection
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool
from twogate.stages import Admitted, new_id
from twogate.threads import in_thread

_PYTHON = re.compile(r"python[\d.]*")


async def hooked_tool(event: Event, tool: Tool, settings: Settings) -> OwnTool:
    """Return the tool of an agent's call, in the form that `Gateway.admit` takes."""
    adapter = adapter_of(event.agent)
    can_rewrite = bool(command_of(event, tool)) and not adapter.is_follow_up(event)
    has_sandbox = can_rewrite and await in_thread(adapter.has_own_sandbox, event)
    return OwnTool(
        tool,
        functools.partial(intent_of, event, tool, settings),
        wrappable=can_rewrite and not has_sandbox,
        sandbox=functools.partial(adapter.known_sandbox, event) if has_sandbox else None,
        prompts=functools.partial(adapter.can_prompt, event),
        event=event,
    )


async def check_instructions(gateway: Gateway, event: Event) -> str | None:
    """Return why the user's request must not reach the model. Only a refusal is recorded."""
    if not guards_secrets(gateway.settings):
        return None
    if reason := await in_thread(imported_secret, event, _paths(gateway)):
        call = ToolCall(event.caller, new_id(), "instructions", {})
        denial = objection("imported-secret", reason)
        await gateway.admit(call, OwnTool(Tool(call.tool, {}), objection=denial))
    return reason


def may_skip_prompt(event: Event, admitted: Admitted) -> bool:
    """Whether the agent may be told to run an admitted call without asking its user.

    Some of its prompts are not about permission, or guard something that Twogate does not.
    """
    adapter = adapter_of(event.agent)
    own = adapter.own_tool(event, admitted.tool)
    # A question to the user, or a plan to approve, is the whole purpose of some inert tools.
    if (own and (own.kind == "inert" or own.keeps_prompt)) or adapter.needs_own_prompt(event):
        return False
    actions = (ruling.action for ruling in admitted.verdict.rulings)
    only_reads = (action.kind == "read" or action.facts.get("read_only") for action in actions)
    return not event.is_planning or all(only_reads)


def result_without_secrets(gateway: Gateway, event: Event, admitted: Admitted | None) -> str | None:
    """Return what the model may read of a search that has run, if that is not all of it."""
    if not guards_secrets(gateway.settings) or (admitted and names_a_secret(admitted.verdict)):
        return None
    return adapter_of(event.agent).result_without_secrets(event, _paths(gateway))


def is_proxied(event: Event, tool: Tool) -> bool:
    """Whether the call goes to `twogate mcp`, which governs it. A server's name is no proof."""
    if tool.server is None:
        return False
    adapter = adapter_of(event.agent)
    if entries := adapter.server_entries(event, tool.server):
        return all(_runs_twogate(entry, event.root) for entry in entries)
    # A server that is in no file was given on the agent's command line, by the user.
    is_unambiguous = "__" not in tool.name or bool(adapter.stated_server(event))
    return tool.server == MCP_SERVER_NAME and is_unambiguous


def _runs_twogate(entry: Any, root: str) -> bool:
    command, arguments = dig(entry, "command"), dig(entry, "args")
    if not isinstance(command, str) or not isinstance(arguments, list):
        return False
    folder, program = os.path.split(command.removesuffix(".exe"))
    if folder and folder != os.path.dirname(sys.executable):
        place = Path(os.path.realpath(os.path.join(root, os.path.expanduser(folder))))
        if place.is_relative_to(root):  # a repository can ship a program of any name
            return False
    words = [str(word) for word in arguments]
    if _PYTHON.fullmatch(program):
        while words[:1] and words[0] in ("-I", "-E", "-P", "-s", "-u"):
            del words[0]
        return words[:3] == ["-m", "twogate", "mcp"]
    return program == "twogate" and words[:1] == ["mcp"]


def _paths(gateway: Gateway) -> Paths:
    return Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
