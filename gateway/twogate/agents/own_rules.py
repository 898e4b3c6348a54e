"""An agent's own deny and ask rules, which it cannot apply to a command that was rewritten.

Where a reading is in doubt, the stricter one is taken. An agent's allow rules never allow here.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from twogate.actions.files import Paths
from twogate.agents.claude import rules as claude
from twogate.agents.codex import rules as codex
from twogate.agents.commands import Command, OwnVerdict
from twogate.agents.cursor import rules as cursor
from twogate.agents.gemini import rules as gemini
from twogate.errors import ConfigError
from twogate.model import Decision

__all__ = ["OwnVerdict", "own_verdict"]

_READERS = {
    "claude": claude.objections,
    "codex": codex.objections,
    "cursor": cursor.objections,
    "gemini": gemini.objections,
}


def own_verdict(
    agent: str,
    command: str,
    cwd: str | None,
    project_root: str | Path,
    paths: Paths,
    env: Mapping[str, str] = os.environ,
    argv: Sequence[str] = (),
) -> OwnVerdict | None:
    """The strictest objection, if any. `env` and `argv` are the agent's own."""
    try:
        found = list(_READERS[agent](Command(command, cwd, paths), Path(project_root), env, argv))
    except ConfigError as error:
        reason = f"The agent's own rules cannot be applied until this is mended: {error}"
        return OwnVerdict(Decision.DENY, reason)
    return min(found, key=lambda verdict: verdict.decision is not Decision.DENY, default=None)
