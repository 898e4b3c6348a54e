"""Loading the part of an agent's folder that `init` and `doctor` use."""

from twogate import known_agents
from twogate.agents.setup import AgentSetup
from twogate.config.edit_plan import EditPlan
from twogate.config.values import advice_on
from twogate.errors import UsageError


def agent_named(name: str, plan: EditPlan) -> AgentSetup:
    """The agent of that name, in the project that `plan` is for. Raises UsageError if unknown."""
    names = known_agents.names()
    if (known := name.lower()) not in names:
        raise UsageError(f"unknown agent {name!r}; {advice_on(name, names)}")
    agent: AgentSetup = known_agents.load(known, "setup").Setup(known_agents.facts(known), plan)
    return agent


def all_agents(plan: EditPlan) -> list[AgentSetup]:
    """Every agent that Twogate knows, set up or not."""
    return [agent_named(name, plan) for name in known_agents.names()]
