"""Loading the part of an agent's folder that `init` and `doctor` use."""

from twogate import known_agents
from twogate.agents.setup import AgentSetup
from twogate.config.edit_plan import EditPlan
from twogate.errors import UsageError
from twogate.formats.text import nearest


def agent_named(name: str, plan: EditPlan) -> AgentSetup:
    """The agent of that name, in the project that `plan` is for. Raises UsageError if unknown."""
    names = known_agents.names()
    if (known := name.lower()) not in names:
        close = nearest(name, names)
        advice = f"did you mean {close!r}?" if close else f"choose from {', '.join(names)}"
        raise UsageError(f"unknown agent {name!r}; {advice}")
    agent: AgentSetup = known_agents.load(known, "setup").SETUP(known_agents.facts(known), plan)
    return agent


def all_agents(plan: EditPlan) -> list[AgentSetup]:
    """Every agent that Twogate knows, set up or not."""
    return [agent_named(name, plan) for name in known_agents.names()]
