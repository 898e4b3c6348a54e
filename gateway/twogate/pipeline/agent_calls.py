"""What the hook entrance asks of the pipeline, beside the `Gateway` that all entrances use."""

import functools

from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.instructions import imported_secret
from twogate.agents.intents import command_of, intent_of
from twogate.config.settings import Settings
from twogate.model import Tool, ToolCall
from twogate.pipeline.agent_rules import guards_secrets, names_a_secret
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool
from twogate.stages import Admitted, new_id
from twogate.threads import in_thread


async def hooked_tool(event: Event, tool: Tool, settings: Settings) -> OwnTool:
    """Return the tool of an agent's call, in the form that `Gateway.admit` takes."""
    adapter = adapter_of(event.agent)
    can_rewrite = bool(command_of(event, tool)) and not adapter.is_follow_up(event)
    return OwnTool(
        tool,
        functools.partial(intent_of, event, tool, settings),
        wrappable=can_rewrite and not await in_thread(adapter.has_own_sandbox, event),
        prompts=functools.partial(adapter.can_prompt, event),
        event=event,
    )


async def check_instructions(gateway: Gateway, event: Event) -> str | None:
    """Return why the user's request must not reach the model. Only a refusal is recorded."""
    if not guards_secrets(gateway.settings):
        return None
    if reason := await in_thread(imported_secret, event, _paths(gateway)):
        call = ToolCall(event.caller, new_id(), "instructions", {})
        await gateway.admit(call, OwnTool(Tool(call.tool, {}), event=event))  # step 6 denies it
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


def _paths(gateway: Gateway) -> Paths:
    return Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
