import pytest

from support.serving import Service
from twogate import Gateway

POLICY = """package twogate.test

allow := true

ask contains "it is a release" if input.args.text == "release"

deny contains "it is frozen" if endswith(input.action.path, "/frozen")

deny contains "no removing" if input.action.program == "rm"

deny contains "not that host" if input.action.host == "blocked.invalid"

deny contains "not this customer" if input.context.customer == "barred"
"""


@pytest.fixture
def server(site, monkeypatch):
    site.policy(POLICY)
    site.configure(profile="none")
    monkeypatch.chdir(site.ws)
    return Service(site)


@pytest.fixture(params=["in-process", "remote"])
def connect(request, site, server):
    """Each use is a restart: of the gateway, and of its server if it has one."""
    opened = []

    def connect(**options):
        if opened:
            opened[-1].close()
        if request.param == "remote":
            site.stop()
            server.start()
            options |= {"url": server.url, "token": server.token("bot", "agent")}
        else:
            options["config"] = site.config
        opened.append(Gateway(**options))
        return opened[-1]

    yield connect
    for gateway in opened:
        gateway.close()


@pytest.fixture
def gateway(connect):
    return connect()
