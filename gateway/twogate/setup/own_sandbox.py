"""An agent's own sandbox, inside which Twogate's cannot start."""

from twogate.agents.codex import hook_hashes
from twogate.config.edit_plan import EditPlan
from twogate.config.tracked_files import checkout_of
from twogate.errors import UsageError
from twogate.setup.agents import CODEX, Agent, settings_files

_SWITCHES = {
    "claude": (("sandbox", "enabled"), False),
    "codex": (("sandbox_mode",), "danger-full-access"),
    "gemini": (("tools", "sandbox"), False),
}


def is_on(plan: EditPlan, agent: Agent) -> bool:
    if agent.name not in _SWITCHES:
        return False
    keys, off = _SWITCHES[agent.name]
    values = [plan.settings(path).get(*keys) for path in settings_files(agent, plan.root)]
    chosen = [value for value in values if value is not None]
    return chosen[-1] != off if chosen else agent is CODEX


def switch_off(plan: EditPlan, agent: Agent) -> None:
    """For this project alone."""
    if agent.name not in _SWITCHES:
        raise UsageError(f"the sandbox of {agent.title} can be switched off only in its settings")
    if agent is CODEX and not hook_hashes.trusts_project(plan):
        project = str(checkout_of(plan.root) or plan.root)
        hook_hashes.user_config(plan).put(["projects", project, "trust_level"], "trusted")
    if not is_on(plan, agent):
        return
    if plan.is_shared(path := settings_files(agent, plan.root)[-1]):
        raise UsageError(
            f"git tracks {plan.shown(path)}, so switching the sandbox off there would switch it "
            "off for people who lack Twogate. Nothing was changed"
        )
    plan.settings(path).put(*_SWITCHES[agent.name])
    plan.keep_out_of_git(path)
    plan.note(
        f"The sandbox of {agent.title} is off in this project, and Twogate's takes its place."
    )
