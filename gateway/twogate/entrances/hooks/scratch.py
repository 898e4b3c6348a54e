"""The files that an agent keeps for itself: its plans, and what it was told to read."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from twogate.agents.claude.rules import user_folder
from twogate.agents.events import Event
from twogate.entrances.hooks.agent_settings import additional_folders
from twogate.model import Action


def stays_in_agent(event: Event, actions: Iterable[Action]) -> bool:
    """The agent does not ask about these either. A rule can still object."""
    return all(
        action.kind in ("read", "write")
        and not (action.facts["secret"] or action.facts["in_workspace"])
        and _is_own(event, PurePath(action.facts["path"]), writes=action.kind == "write")
        for action in actions
    )


def _is_own(event: Event, path: PurePath, *, writes: bool) -> bool:
    session, transcript = event.caller.session_id, event.text("transcript_path")
    kept = [Path(transcript).parent] if transcript else []
    if event.agent == "claude":
        user = user_folder(event.env)
        plans = [user / "plans"]
        readable = [user / "skills", *(at / name for at in kept for name in (session, "memory"))]
        readable += additional_folders(event)
        if not writes and path.match("claude*/*/*/tasks/*.output") and path.parts[-3] == session:
            return True
    elif event.agent == "gemini":
        plans = [Path(named)] if (named := event.env.get("GEMINI_PLANS_DIR")) else []
        readable = [at.parent / "tool-outputs" for at in kept]
    else:
        return False
    if writes and path.suffix != ".md":
        return False
    folders = plans if writes else [*plans, *readable]
    return any(path.is_relative_to(os.path.realpath(folder)) for folder in folders)
