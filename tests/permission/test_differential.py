"""Generated policies get OPA's answer from the embedded engine, or a refusal.

For a longer run: `TWOGATE_REGO_SEEDS=0:20000 pytest -s tests/permission/test_differential.py`.
"""

import http.client
import json
import os
import socket
import subprocess
import time
from collections import Counter

import pytest

from support.rego_grammar import Generator
from twogate.errors import ConfigError, GatewayError
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.engines.regorus.rewrite import check_for_embedded
from twogate.permission.rego.checks import check_for_any_engine
from twogate.permission.rego.syntax import Source

pytestmark = pytest.mark.anyio
SEEDS = range(*map(int, os.environ.get("TWOGATE_REGO_SEEDS", "0:400").split(":")))
ANSWER = "\nanswer := [[type_name(value), value] | value := data.t.r]"


class Server:
    def __init__(self, opa):
        self.opa = opa
        self.start()

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [self.opa, "run", "-s", "--skip-version-check", "-a", f"127.0.0.1:{port}"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        while self.connection.sock is None and self.process.poll() is None:
            try:
                self.connection.connect()
            except ConnectionRefusedError:
                time.sleep(0.05)

    def stop(self):
        self.connection.close()
        self.process.kill()
        self.process.wait()

    def send(self, method, path, body):
        self.connection.request(method, path, body.encode())
        try:
            reply = self.connection.getresponse()
        except http.client.RemoteDisconnected:  # OPA panics on a few policies, and then hangs
            self.stop()
            self.start()
            return 500, {"errors": [{"message": "panic"}]}
        return reply.status, json.load(reply)

    def ask(self, policy, documents):
        status, reply = self.send("PUT", "/v1/policies/t", policy)
        if status != 200:
            return [("refused", reply["errors"][0]["message"])] * len(documents)
        path = "/v1/data/t/answer?strict-builtin-errors=true"
        replies = [self.send("POST", path, json.dumps({"input": one})) for one in documents]
        return [("value", r["result"]) if s == 200 else ("error", str(r)) for s, r in replies]


@pytest.fixture
def ask_opa(opa):
    server = Server(opa)
    yield server.ask
    server.stop()


async def ask_embedded(engine, policy, documents):
    try:
        modules = await engine.parse([Source("t", policy, "t.rego")])
        check_for_any_engine(modules)
        check_for_embedded(modules)
        await engine.load(modules, {})
    except ConfigError as error:
        return [("refused", str(error))] * len(documents)
    answers = []
    for document in documents:
        try:
            answers.append(("value", await engine.evaluate("data.t.answer", document)))
        except GatewayError as error:
            answers.append(("error", str(error)))
    return answers


def comparable(value):
    """A float holds some 15 of OPA's digits, and Python holds that true is 1."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return ("number", f"{value + 0:.13g}") if type(value) in (int, float) else value


def judge(theirs, ours):
    if theirs[0] == "refused":
        return "both refuse" if ours[0] == "refused" else "only OPA refuses to compile"
    if ours[0] == "refused":
        return "refused here"
    if ours[0] == "error":
        return "both fail" if theirs[0] == "error" else "fails here"
    if theirs[0] == "error":
        return "only OPA fails"
    return "same value" if comparable(theirs[1]) == comparable(ours[1]) else "different value"


@pytest.mark.slow
async def test_generated_policies(ask_opa):
    engine, tally, silent = EmbeddedEngine(time_limit=60), Counter(), []
    try:
        for seed in SEEDS:
            generator = Generator(seed)
            policy = f"package t\n{generator.policy()}{ANSWER}"
            documents = [generator.input() for _ in range(3)]
            answers = ask_opa(policy, documents), await ask_embedded(engine, policy, documents)
            for document, theirs, ours in zip(documents, *answers, strict=True):
                tally[verdict := judge(theirs, ours)] += 1
                if verdict in ("different value", "only OPA fails"):
                    silent.append((seed, policy, document, theirs, ours))
    finally:
        await engine.aclose()
    print(dict(tally))
    assert silent == []
    # Refusing everything would be no agreement.
    assert tally["refused here"] + tally["fails here"] < tally["same value"] / 20
