"""A URL that lists a standby, as one for a cluster with failover does."""

import pytest

from state.replicas.conftest import Cluster
from support.harness import eventually
from support.postgres import Database, Server, programs, run


@pytest.fixture
def pair(site):
    """A cluster on a primary of its own, and that primary's standby."""
    if programs() is None:
        pytest.skip("PostgreSQL is not installed")
    primary = Server()
    cluster = Cluster(site, Database(primary))
    cluster.init()
    standby = Server(primary)
    yield cluster, primary, standby
    cluster.stop()
    standby.close()
    primary.close()


def test_gateways_find_the_primary_and_readers_may_use_a_standby(pair, site):
    cluster, primary, standby = pair

    def use(*servers):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
        url = cluster.url.replace(f"127.0.0.1:{primary.port}", hosts)
        for each in (site, *(replica.site for replica in cluster.replicas)):
            each.env["DATABASE_URL"] = url

    def touch(name):
        call = {"name": "run_shell_command", "arguments": {"command": f"touch {name}"}}
        return gateway.post("agent", "/v1/calls", call)["status"]

    use(standby, primary)
    gateway = cluster.replicas[0]
    assert touch("first") == "ok"

    use(standby)
    doctor = site.twogate("doctor")
    assert doctor.returncode == 1
    assert "must list the primary" in " ".join(doctor.stdout.split())
    eventually(lambda: [call["status"] for call in site.listing("audit", "list")] == ["ok"])

    primary.stop()
    use(primary, standby)
    assert len(site.listing("audit", "list")) == 1
    run(standby.url(), "SELECT pg_promote()")
    assert touch("second") == "ok"
    assert {"first", "second"} <= {path.name for path in site.ws.iterdir()}
    assert len(site.listing("audit", "list")) == 2
    cluster.verify()
