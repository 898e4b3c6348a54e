from twogate.agents.dialect import AgentDialect


class Dialect(AgentDialect):
    def __init__(self):
        self.events = {"act": "before", "acted": "after"}

    def before(self, reply):
        return {"go": reply.decision != "deny", "why": reply.reason, "with": reply.arguments}
