"""A tool that the policy always denies a caller is not listed to them, on any interface."""

import anyio
import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

from mcp import Client
from support.serving import Service
from twogate import Gateway

POLICY = """package twogate.test

allow := true

deny contains {"id": "readers", "reason": "Readers change nothing."} if {
	input.action.kind == "write"
	not "editors" in input.principal.groups
}

deny contains "Only with a ticket." if {
	input.tool.name == "fetch_url"
	not input.context.ticket
}

deny contains "Nobody refunds." if input.tool.name == "refund"
"""
READERS = ["read_file", "search_codebase", "run_shell_command", "fetch_url"]
WRITE = {"name": "write_file", "arguments": {"path": "new", "content": ""}}


@pytest.fixture
def service(site):
    site.policy(POLICY)
    site.configure(profile="none")
    return Service(site)


def names(tools):
    return [tool["name"] for tool in tools]


def test_over_http(site, service):
    editor = service.token("ed", "agent", "--group", "editors")
    assert names(service.get("agent", "/v1/tools")["tools"]) == READERS
    assert len(service.get(editor, "/v1/tools")["tools"]) == 6

    assert service.post("agent", "/v1/calls", WRITE)["status"] == "permission_denied"
    assert not (site.ws / "new").exists()
    assert site.listing("audit", "list")[-1]["status"] == "permission_denied"
    for wrong in ("write_fil", "zzz"):
        said = [str(service.post(who, "/v1/calls", {"name": wrong})) for who in ("agent", editor)]
        assert ["write_file" in each for each in said] == [False, True]

    with Gateway(url=service.url, token=service.tokens["agent"]) as gateway:
        assert with_functions(gateway) == [*READERS, "greet"]


def with_functions(gateway):
    def refund(order: str): ...
    def greet(path: str = "a"): ...
    def save(path: str): ...

    gateway.tool(refund)
    for function in (greet, save):
        gateway.tool(function, roles={"path": "write"})
    return names(gateway.tools())


def test_in_the_library_and_while_observing(site, service, monkeypatch):
    monkeypatch.chdir(site.ws)
    monkeypatch.setenv("HOME", str(site.home))
    with Gateway(site.config) as gateway:
        assert with_functions(gateway) == [*READERS, "greet"]
    site.configure(profile="none", mode="observe")
    with Gateway(site.config) as gateway:
        assert len(with_functions(gateway)) == 9


def test_the_command_says_why(site, service):
    assert names(site.listing("tools", "list")) == READERS
    assert "always denies them: 2" in site.twogate("tools", "list").stdout
    rows = site.listing("tools", "list", "--all", "--principal", "ed")
    denied = {row["name"]: row["denied_by"] for row in rows if row["denied_by"]}
    assert denied == {"write_file": "readers", "edit_file": "readers"}
    assert len(site.listing("tools", "list", "--group", "editors")) == 6


@pytest.mark.anyio
@pytest.mark.slow
async def test_an_mcp_client_hears_of_a_new_policy(site, service):
    service.get("agent", "/v1/tools")
    headers, heard = {"authorization": f"Bearer {service.tokens['agent']}"}, anyio.Event()

    async def hear(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            heard.set()

    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(f"{service.url}/mcp", http_client=http)
        async with Client(transport, mode="legacy", message_handler=hear) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == READERS
            site.write("policies/test.rego", "package twogate.test\n\nallow := true\n")
            with anyio.fail_after(60):
                await heard.wait()
            assert len((await client.list_tools()).tools) == 6
