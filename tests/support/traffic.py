"""Callers that keep two replicas busy through a fault, and the check of what they left behind."""

import itertools
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx2

from support.harness import ROOT, eventually

CALLERS = 6
POLICY = """package twogate.test

allow := true

deny contains "it is forbidden" if startswith(input.args.name, "permission_denied")
"""
# A call's id begins with the status that it gets when nothing goes wrong.
KINDS = ("ok", "ok", "tool_error", "ok", "permission_denied")
NO_ANSWER = {"status": None, "ran": None, "retry": "later"}


class Traffic:
    """Each caller sends id after id. After an error it repeats one, on the other replica."""

    def __init__(self, cluster, **settings):
        self.cluster, self.site = cluster, cluster.site
        script = ROOT / "tests/support/servers/ledger.py"
        server = {"command": sys.executable, "args": [script], "profile": "none"}
        self.site.policy(POLICY)
        cluster.configure(mcpServers={"ledger": server}, **settings)
        self.answers = []
        """Of each attempt: the call's id, the replica's number and the result."""
        self._numbers, self._sent = itertools.count(), []
        self._enough, self._given_up = threading.Event(), threading.Event()
        self._pool = ThreadPoolExecutor(64)
        self._client = httpx2.Client(trust_env=False, timeout=60, verify=False)

    def __enter__(self):
        self.cluster.start()
        self._sent += [self._pool.submit(self._keep_calling, at % 2) for at in range(CALLERS)]
        return self

    def __exit__(self, failure, *_):
        self._enough.set()
        try:
            if not failure:
                eventually(lambda: all(each.done() for each in self._sent))
        finally:
            self._given_up.set()
            if not all(each.done() for each in self._sent):
                for replica in self.cluster.replicas:
                    replica.process.kill()  # a drain would wait for the held calls
            self._pool.shutdown()
            self._client.close()
        for each in self._sent:
            each.result()

    def effects(self):
        return (self.site.ws / "effects").read_text().split()

    def hold(self):
        """Start a call on each replica that has had its effect, and that ends only on `release`."""
        self._held = [f"ok-held-{next(self._numbers)}" for _ in self.cluster.replicas]
        for at, name in enumerate(self._held):
            self._sent.append(self._pool.submit(self._insist, name, at, until=self._held[0]))
        eventually(lambda: set(self._held) <= set(self.effects()))
        assert not any(map(self.results, self._held))
        return self._held

    def release(self):
        self.site.write(self._held[0], "")

    def results(self, name):
        return [result for called, _, result in self.answers if called == name]

    def sees(self, status, replicas=(0, 1), times=5):
        """Wait until each of these replicas has answered so that many more times."""
        since = len(self.answers)

        def seen():
            got = Counter(
                at for _, at, result in self.answers[since:] if result["status"] == status
            )
            return all(got[at] >= times for at in replicas)

        eventually(seen)

    def readiness(self):
        """What each replica says is failing."""
        return [
            self._client.get(f"{each.url}/readyz").json().get("failing")
            for each in self.cluster.replicas
        ]

    def flows(self):
        for status in ("ok", "tool_error", "permission_denied"):
            self.sees(status, times=5 if status == "ok" else 1)
        eventually(lambda: self.readiness() == [None, None])

    def evidence(self):
        """Taken while the replicas are up, so that a call which they forgot shows as running."""
        listed = self.site.listing("audit", "list")
        self.cluster.stop()
        notes = {f"--checkpoint={each.site.state / 'checkpoint'}" for each in self.cluster.replicas}
        with ThreadPoolExecutor() as pool:
            records, verified = pool.submit(self.cluster.records), self.cluster.verify(*notes)
        return Evidence(self.effects(), self.answers, records.result(), listed, verified["size"])

    def _keep_calling(self, at):
        while not self._enough.is_set():
            number = next(self._numbers)
            kind = KINDS[number % len(KINDS)]
            self._insist(f"{kind}-{number}", at, fails=kind == "tool_error")

    def _insist(self, name, first, **arguments):
        """Even where `gateway_error` says never to: a careless caller must do no harm."""
        call = {"name": "enter", "call_id": name, "arguments": {"name": name, **arguments}}
        for at in itertools.cycle((first, 1 - first)):
            result = self._post(self.cluster.replicas[at].url, call)
            self.answers.append((name, at, result))
            is_error = result["status"] == "gateway_error" or result["retry"] == "later"
            if not is_error or self._given_up.wait(0.03):
                return

    def _post(self, url, call):
        if url is None:
            return NO_ANSWER
        headers = {"authorization": f"Bearer {self.cluster.tokens['agent']}"}
        try:
            response = self._client.post(f"{url}/v1/calls", json=call, headers=headers)
        except httpx2.TransportError:
            return NO_ANSWER
        if response.status_code == 503:  # the token could not be looked up
            return {"status": "gateway_error", "ran": False, "retry": "later"}
        assert response.status_code == 200, response.text
        return response.json()


@dataclass
class Evidence:
    effects: list
    answers: list
    records: list
    listed: list
    verified: int

    def statuses(self, name):
        """Of the calls with this id that started, as `audit list` shows them."""
        return [row["status"] for row in self.listed if row["call_id"] == name and row["started"]]

    def violations(self):
        return sorted({*self._of_the_log(), *self._of_effects(), *self._of_answers()})

    def _of_the_log(self):
        if [record["seq"] for record in self.records] != list(range(self.verified)):
            yield "the log has a gap"
        started, outcomes = self._by_call("decision", "started"), self._by_call("outcome", "status")
        for name in {*started, *outcomes}:
            if len(started[name]) != 1 or len(outcomes[name]) > 1:
                yield f"{name}: not one start and at most one outcome"
            if self.statuses(name) != ([one["status"] for one in outcomes[name]] or ["unresolved"]):
                yield f"{name}: listed otherwise than it ended"

    def _of_effects(self):
        started = self._by_call("decision", "started")
        for name, times in Counter(self.effects).items():
            if times > 1:
                yield f"{name}: ran more than once"
            if {record["decision"] for record in started[name]} != {"allow"}:
                yield f"{name}: ran without a decision"
            if name.startswith("permission_denied"):
                yield f"{name}: ran against the policy"

    def _of_answers(self):
        ended, effects = self._by_call("outcome", "status"), set(self.effects)
        refused, started = self._by_call("decision", "status"), self._by_call("decision", "started")
        for name, _, result in self.answers:
            status = result["status"]
            if result["ran"] and name not in effects:
                yield f"{name}: said to have run, with no effect"
            if status == "unresolved" and not started[name]:
                yield f"{name}: said to have started, with no decision"
            if status in (None, "gateway_error", "unresolved"):
                continue
            if status not in [one["status"] for one in (ended if result["ran"] else refused)[name]]:
                yield f"{name}: its answer is not in the log"
            if not name.startswith(status) or (
                result["ran"] and result["content"][0]["text"] != name
            ):
                yield f"{name}: got a wrong answer"

    def _by_call(self, kind, field):
        found = defaultdict(list)
        for record in self.records:
            if record["type"] == kind and record.get(field):
                found[record["call_id"]].append(record)
        return found
