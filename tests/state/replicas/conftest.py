"""Replicas of `twogate serve` on one PostgreSQL, under the role that `state init` restricts."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.serving import Service

POLICY = """package twogate.test

allow := true

ask contains "it is a release" if contains(input.args.command, "release")
"""


class Replica(Service):
    """Has a state folder of its own. The workspace is shared, so that a test sees every effect."""

    def __init__(self, site, name, tokens):
        own = copy.copy(site)
        own.out = site.folder / name
        own.out.mkdir()
        own.state, own.process, own._started = own.out / "state", None, []
        own.env = site.env | {"TWOGATE_STATE_DIR": str(own.state)}
        super().__init__(own)
        self.tokens = tokens

    def errors(self):
        file = self.site.out / "serve.log"
        return file.read_text() if file.exists() else ""


class Cluster:
    """`site` is an operator's machine, `database` the `postgres` fixture. Nothing is started."""

    def __init__(self, site, database):
        self.site, self.database, self.keys = site, database, site.folder / "keys"
        self.role, self.url = database.role()
        self.sql, self.password = database.run, database.password
        site.env["DATABASE_URL"] = self.url
        site.policy(POLICY)
        self.tokens = {}
        self.replicas = [Replica(site, f"replica-{n}", self.tokens) for n in (1, 2)]
        self.configure()

    def configure(self, **settings):
        self.stop()
        state = {"database": "${DATABASE_URL}", "keys": self.keys}
        self.site.configure(**{"profile": "none", "state": state} | settings)

    def as_owner(self, *args):
        used, self.site.env["DATABASE_URL"] = self.site.env["DATABASE_URL"], self.database.url
        try:
            return self.site.twogate(*args)
        finally:
            self.site.env["DATABASE_URL"] = used

    def init(self):
        done = self.as_owner("state", "init", "--grant", self.role)
        assert done.returncode == 0, done.stderr

    def start(self):
        """Start both at once, and make the agent's token that they share."""
        with ThreadPoolExecutor() as pool:
            started = [pool.submit(replica.start) for replica in self.replicas]
            if "agent" not in self.tokens:
                self.tokens["agent"] = Service(self.site).token("an-agent", "agent")
        for each in started:
            each.result()
        return self.replicas

    def stop(self):
        for replica in self.replicas:
            replica.site.stop()

    def records(self):
        done = self.site.twogate("audit", "export")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def verify(self, *options):
        done = self.site.twogate("audit", "verify", "--json", *options)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def bare_cluster(site, postgres):
    """Before `twogate state init`."""
    cluster = Cluster(site, postgres)
    yield cluster
    cluster.stop()
    for replica in cluster.replicas:
        assert "Traceback" not in replica.errors()
        assert cluster.password not in replica.errors()


@pytest.fixture
def cluster(bare_cluster):
    bare_cluster.init()
    return bare_cluster
