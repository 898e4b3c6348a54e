"""Logs with every course that a call can take, written far faster than a gateway would."""

import time
from unittest import mock

from twogate_audit.log import log as log_module
from twogate_audit.log.records import label

STATUSES = ("ok", "ok", "ok", "ok", "tool_error", "sandbox_denied")


class History:
    """Calls that overlap, drawn from `random`. `now` is the log's clock."""

    def __init__(self, log, random, *, tools=("read_file",), rules=("reads",), sessions=20):
        self.log, self.random, self.now = log, random, time.time()
        self.tools, self.rules, self.sessions = tools, rules, sessions
        self.running, self._open, self._made = set(), [], 0
        log.store.running.includes = self.running.__contains__

    def write(self, records, seconds_apart=0):
        with self.log.appending() as appender, mock.patch.object(log_module, "time") as clock:
            clock.time = lambda: self.now
            end = appender.frontier.size + records
            while appender.frontier.size < end:
                self.now += seconds_apart * self.random.uniform(0, 2)
                if len(self._open) < 4:
                    self._open.append(self._call(*self._names()))
                course = self.random.choice(self._open)
                if step := next(course, None):
                    appender.append(*step, {})
                else:
                    self._open.remove(course)
        self.log.checkpoint()

    def _names(self):
        pick = self.random.choice
        self._made += 1
        names = {
            "id": f"{self._made:032}",
            "call_id": str(self._made),
            "principal": pick(("agent-1", "agent-2")),
            "session_id": f"session-{self.random.randrange(self.sessions)}",
            "workspace": "/project",
            "tool": label(pick(self.tools)),
            "decision": pick(("allow",) * 8 + ("ask", "deny")),
        }
        return names, {"rules": [label(pick(self.rules))], "profile": "workspace"}

    def _call(self, names, verdict):
        pick, decided = self.random.choice, names | verdict
        if names["decision"] == "deny":
            yield "decision", decided | {"status": "permission_denied"}
            return
        if names["decision"] == "ask":
            approval = {"approval_id": f"apr_{names['id']}", "binding": "b", "expires": "2000"}
            held = decided | approval | {"status": "approval_pending"}
            yield "decision", held | {"approval": "requested"}
            if pick((True, False)):  # the agent tried again meanwhile
                yield "decision", held | {"id": f"again-{names['id']}", "approval": "waiting"}
            if not (answer := pick(("approved", "approved", "denied", None))):
                return
            approver = pick(("reviewer-1", "reviewer-2"))
            yield "approval", names | approval | {"approval": answer, "approver": approver}
            if answer == "denied":
                yield "decision", held | {"approval": "reported", "status": "permission_denied"}
                return
            decided |= approval | {"approval": "used"}
        end = pick(("ends",) * 30 + ("lost", "runs on", "never launched"))
        if end in ("ends", "runs on"):
            self.running.add(names["id"])
        yield "decision", decided | {"started": True, "wrapped": end == "never launched"}
        if end == "ends":
            self.running.discard(names["id"])
            status = pick(STATUSES)
            blocked = [pick(("fs_write", "network"))] if status == "sandbox_denied" else []
            yield "outcome", names | {"status": status, "blocked": blocked, "profile": "workspace"}
