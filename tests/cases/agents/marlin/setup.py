from twogate.agents.setup import AgentSetup


class Setup(AgentSetup):
    hooks_file_name = "hooks.json"

    def hook_entries(self, command):
        return {event: {"command": command} for event in ("act", "acted")}
