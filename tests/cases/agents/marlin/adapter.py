from twogate.agents.adapter import AgentAdapter
from twogate.agents.commands import OwnVerdict
from twogate.agents.settings_files import loaded
from twogate.agents.tools import AgentTool, shell_tool
from twogate.model import Decision


class Adapter(AgentAdapter):
    session_fields = ("trip",)

    def __init__(self):
        self.tools = {
            "sh": shell_tool("command |"),
            "peek": AgentTool("read", ("at",), "at |"),
            "poke": AgentTool("write", ("at",), "at text |"),
        }

    def usual_call(self, event, limits):
        return {"tool_name": event.payload["verb"], "tool_input": event.payload["nouns"]}

    def rule_verdicts(self, command, event):
        file = event.project / ".marlin/never"
        for program in loaded(file, str.split):
            if any(words[0] == program for words in command.argvs):
                yield OwnVerdict.of(Decision.DENY, program, file)
