"""Setting DeepSeek Harness up: a file of hooks, and the bridge that runs them.

Both are in its home folder. It reads one file of hooks for all projects, and its commands, which
Twogate cannot confine, may write the project.
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from twogate.agents.registration import HOOK_TIMEOUT, REFUSE_CALL, WITHHOLD_RESULT, run_by
from twogate.agents.setup import AgentSetup, Fault, Hook, absolute, hooks_in
from twogate.config.documents import Document
from twogate.errors import UsageError
from twogate.model import JsonObject

_EVENTS = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop", "SessionStart")
_FAIL_CLOSED = {"PreToolUse": REFUSE_CALL, "PostToolUse": WITHHOLD_RESULT}
_LONGEST_ANSWER = 64 << 20
"""In bytes. The bridge ignores a longer answer, and would show a result with its secrets."""


class Setup(AgentSetup):
    hooks_file_name = "twogate-hooks.json"
    home_hooks = "even_alone"

    @property
    def home(self) -> Path:
        named = os.environ.get("DSH_HOME", "").strip()
        return absolute(Path(named)) if named else super().home

    def why_no_project_hooks(self) -> str:
        return f"{self.title} reads one file of hooks for all projects"

    def reads_project_hooks(self, start: Path) -> bool:
        return False

    def hook_entries(self, command: str) -> dict[str, JsonObject]:
        lines = dict.fromkeys(_EVENTS, command)
        lines |= {event: run_by(script, command) for event, script in _FAIL_CLOSED.items()}
        return {
            event: {"hooks": [{"type": "command", "command": line, "timeout": HOOK_TIMEOUT}]}
            for event, line in lines.items()
        }

    def after_writing_hooks(self, path: Path, hooks: Sequence[Hook]) -> None:
        if sys.platform == "win32":
            raise UsageError(f"{self.title} cannot be set up on Windows. Nothing was changed")
        self._add_bridge()
        self.plan.note(
            f"{self.title} lets no hook rewrite a command, so its commands do NOT run in Twogate's "
            "sandbox, and each asks unless it only reads or a rule allows it."
        )

    def after_removing_hooks(self, path: Path) -> list[Path]:
        """The bridge serves every project, so it stays for as long as one has hooks."""
        patch = self._patch
        if any(hooks_in(self.plan.settings(path))):
            self._add_bridge()
            return [patch.path]
        was_for_another_project = self._has_bridge()  # or this one's receipt has taken it out
        patch.take_back({"line": self._bridge})
        lines = (line.strip() for line in patch.text.split("\n"))
        if patch.changed and all(line[:1] in ("", "#") for line in lines):
            patch.add_line("[]")  # it does not start unless the file holds a list
        return [patch.path] if was_for_another_project else []

    def switch_faults(self, hooks: Sequence[Hook], start: Path) -> Iterator[Fault]:
        if not self._has_bridge():
            detail = f"{self._patch.path} does not load the bridge that runs the hooks"
            yield Fault("hooks_off", detail, self.init_advice(start))

    @property
    def _patch(self) -> Document:
        """The list of changes that it makes to the plugins of every profile."""
        return self.plan.document(self.home / "cordis.patch.yml", own=False)

    @property
    def _bridge(self) -> str:
        """The line of `_patch` that loads the bridge.

        The bridge gets a shell of its own. The agent's would run the hooks in the agent's sandbox,
        where the log cannot be written.
        """
        shell = {"maxOutputBytes": _LONGEST_ANSWER}
        bridge = {"configPath": str(self.home_hooks_file)}
        plugins = [
            {"id": "twogate-shell", "name": "@deepseek-ai/dsh-bash-local", "config": shell},
            {
                "id": "twogate-bridge",
                "name": "@deepseek-ai/dsh-hooks-claude-code",
                "config": bridge,
            },
        ]
        group = {"id": "twogate-hooks", "name": "cordis:group", "group": True}
        group |= {"isolate": {"shell": True, "settings": True}, "config": plugins}
        return f"- {json.dumps({'insert': [group]}, ensure_ascii=False)}"

    def _has_bridge(self) -> bool:
        return self._bridge in self._patch.text.split("\n")

    def _add_bridge(self) -> None:
        patch = self._patch
        patch.take_back({"line": "[]"})
        patch.add_line(self._bridge)
        try:
            yaml.compose(patch.text)
        except yaml.YAMLError as error:
            raise UsageError(
                f"{patch.path} is not a YAML list whose entries each start a line with `- `, so "
                "none can be added. Nothing was changed"
            ) from error
