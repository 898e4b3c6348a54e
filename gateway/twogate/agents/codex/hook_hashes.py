"""Codex runs a hook only if its config holds that hook's hash, and skips it silently if not."""

import hashlib
import json
import re
from pathlib import Path

from twogate.config.documents import SettingsFile
from twogate.config.edit_plan import EditPlan
from twogate.config.tracked_files import checkout_of
from twogate.model import JsonObject
from twogate.setup.agents import CODEX


def user_config(plan: EditPlan) -> SettingsFile:
    return plan.settings(CODEX.home / "config.toml")


def trusts_project(plan: EditPlan) -> bool:
    """Codex reads nothing in the .codex of a project that it does not trust."""
    for folder in (plan.root, checkout_of(plan.root)):
        if level := user_config(plan).get("projects", str(folder), "trust_level"):
            return bool(level == "trusted")
    return False


def state_keys(file: Path, event: str, group: int, handler: int) -> tuple[str, str, str]:
    if file.parent == CODEX.home:
        file = file.parent.resolve() / file.name if CODEX.home != Path.home() / ".codex" else file
    return "hooks", "state", f"{file}:{_snake_case(event)}:{group}:{handler}"


def hook_hash(event: str, group: JsonObject, handler: JsonObject) -> str:
    hooks = [{"async": False, "timeout": 600, **handler}]
    identity = {**group, "event_name": _snake_case(event), "hooks": hooks}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _snake_case(event: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
