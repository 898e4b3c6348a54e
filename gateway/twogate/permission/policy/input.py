"""What a policy is told of a call, and what an approval of it is bound to."""

from datetime import UTC, datetime

from twogate.config.settings import Profile
from twogate.model import JsonObject, Tool, ToolCall


def policy_input(
    call: ToolCall, tool: Tool, profile: Profile, *, inert: bool = False
) -> JsonObject:
    """Return the policy's `input`, less its actions, for a call in a session with no history."""
    caller, annotations = call.caller, tool.definition.get("annotations")
    return {
        "tool": {
            "name": tool.name,
            "server": tool.server,
            "annotations": annotations if isinstance(annotations, dict) else {},
            "inert": inert,
        },
        "args": call.arguments,
        "principal": {"id": caller.principal.id, "groups": list(caller.principal.groups)},
        "agent": caller.agent,
        "context": call.context,
        "session": {"id": caller.session_id, "calls": 0, "labels": [], "history": []},
        "isolation": isolation_facts(profile),
        "time": time_fact(datetime.now(UTC)),
    }


def time_fact(moment: datetime) -> str:
    """Return a moment as `input.time` has it."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def isolation_facts(profile: Profile) -> JsonObject:
    """Return `input.isolation` for a profile."""
    return {"profile": profile.name, "enforced": profile.isolated, "offline": profile.is_offline}
