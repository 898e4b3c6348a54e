"""The hooks that single projects have in the home folder, which the user's own make needless."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from twogate.agents.setup import AgentSetup, hooks_in
from twogate.config.edit_plan import EditPlan
from twogate.config.load import FILE_NAME
from twogate.setup import hooks, install
from twogate.setup.agents import agent_named
from twogate.setup.receipts import receipt_path


def needless(agent: AgentSetup) -> list[Path]:
    """The configs of the projects that have hooks of their own, and further ones at home."""
    found = hooks_in(agent.plan.settings(agent.home_hooks_file))
    extra = (hook.config for hook in found if hooks.is_beside_project(hook.command))
    return [Path(config) for config in dict.fromkeys(extra) if config]


def take_out(agent: AgentSetup) -> None:
    """Remove them. Call this only once the user's hooks are written."""
    for config in needless(agent):
        own = agent_named(agent.name, EditPlan(config))
        hooks.remove(own, own.home_hooks_file)
        own.after_removing_hooks(own.home_hooks_file)
        own.plan.apply()


def put_back(agent: AgentSetup) -> Iterator[Path]:
    """Give each set-up project the hooks at home that it now lacks, and yield its folder."""
    for config in _set_up(agent):
        own = agent_named(agent.name, EditPlan(config))
        if hooks.installed(own, own.hooks_file) and hooks.are_needed_at_home(own):
            hooks.install_at_home(own, set(), alone=False)
            if own.plan.changes:
                install.write(own.plan, own)
                yield config.parent


def _set_up(agent: AgentSetup) -> Iterator[Path]:
    """A receipt is named by a hash, but lists the project's file of hooks."""
    for receipt in receipt_path(agent.plan.config, agent.name).parent.glob(f"*-{agent.name}.json"):
        with suppress(OSError, ValueError, KeyError):
            files = json.loads(receipt.read_bytes())["files"]
            configs = {Path(name).parent.parent / FILE_NAME for name in files}
            yield from (each for each in configs if receipt_path(each, agent.name) == receipt)
