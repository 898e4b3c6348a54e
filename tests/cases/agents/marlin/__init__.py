"""A made-up agent, whose payloads and answers are unlike any real one's."""

from twogate.known_agents import AgentFacts


class Facts(AgentFacts):
    name = "marlin"
    title = "Marlin"

    project_variable = "MARLIN_ROOT"
    protected_in_project = (".marlin",)
    secrets_in_home = (".marlin/login",)
