"""What a policy is told of a call, and what an approval of it is bound to."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from twogate.config.settings import Profile
from twogate.model import Action, JsonObject, Tool, ToolCall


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


def approval_binding(
    call: ToolCall, tool: Tool, actions: Sequence[Action], profile: Profile, workspace: Path
) -> JsonObject:
    """Return all that must stay the same for an approval of this call to apply."""
    return {
        "principal": call.caller.principal.id,
        "workspace": str(workspace),
        "tool": [tool.name, tool.server, tool.definition],
        "arguments": call.arguments,
        "context": call.context,
        "actions": [action.to_json() for action in actions],
        # The whole profile, since its name could later be given to a wider one.
        "profile": repr(profile),
    }


def approval_subject(binding: JsonObject, *, from_workspace: bool) -> JsonObject | None:
    """Return the binding less its paths, to recognise a writing call whose targets have moved.

    That happens when a link or a glob comes to mean other files. Return None if the call writes
    nothing, or if its paths may start at a folder that the binding does not name.
    """
    actions, values = binding["actions"], binding["arguments"].values()
    folders = sorted({str(action["cwd"]) for action in actions if action["kind"] == "exec"})
    is_absolute = any(isinstance(value, str) and os.path.isabs(value) for value in values)
    writes = any(action["kind"] == "write" for action in actions)
    is_placed = from_workspace or folders or is_absolute
    return binding | {"actions": folders} if writes and is_placed else None
