from twogate.agents.dialect import Dialect


class _Marlin(Dialect):
    def __init__(self):
        self.events = {"act": "before", "acted": "after"}

    def before(self, reply):
        return {"go": reply.decision != "deny", "why": reply.reason, "with": reply.arguments}


DIALECT = _Marlin()
