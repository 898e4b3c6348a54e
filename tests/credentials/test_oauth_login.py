"""`twogate login`, and the gateways that use its login, against oidc-provider."""

import json
import time

import pytest

from support.harness import eventually, needs, output, records
from support.oauth import browser

REGISTERED = {"client_id": "registered", "client_secret": "${CLIENT_SECRET}"}
SERVICE = {"grant": "client_credentials", "client_id": "service"}


def configure(site, url, **entry):
    site.env["CLIENT_SECRET"] = "registered-secret-5d1e8b"
    site.configure(profile="none", builtin_tools=[], mcpServers={"crm": {"url": url, **entry}})


def events(site):
    return [each["event"] for each in records(site) if each.get("event", "").startswith("server_")]


def assert_asks_for_login(result):
    assert (result["status"], result["ran"]) == ("gateway_error", False), result
    assert "`twogate login crm`" in result["message"]


def doctors_line(site):
    lines = map(json.loads, site.twogate("doctor", "--json").stdout.splitlines())
    return next((line["status"], line["detail"]) for line in lines if line["check"] == "login")


def test_a_login_from_its_first_refusal_to_its_end(site, protected):
    configure(site, protected.url)  # with no `oauth`
    assert_asks_for_login(site.call("whoami"))
    assert "Run: twogate login crm" in site.twogate("tools", "list").stderr
    assert protected.login(site, "eve", declines=True)[0] == 1
    assert_asks_for_login(site.call("twogate_login_crm"))
    status, said = protected.login(site, "alice")
    assert (status, "code_challenge_method=S256" in said) == (0, True), said
    assert output(site.call("whoami")) == "alice"  # in the gateway that refused
    assert output(site.call("echo_token")) == "you sent [masked:oauth-token]"
    assert "did you mean 'whoami'" in site.call("whoam")["message"]

    site.stop()
    protected.steer(expire="alice")
    assert output(site.call("whoami")) == "alice"
    assert protected.steer()["grants"] == ["authorization_code", "refresh_token"]

    assert_asks_for_login(site.call("update"))  # which needs another scope
    assert protected.login(site, "alice")[0] == 0
    assert output(site.call("update")) == "updated"

    protected.steer(revoke="alice")
    assert_asks_for_login(site.call("whoami"))
    assert_asks_for_login(site.call("whoami"))
    assert protected.steer()["grants"].count("invalid_grant") == 1
    assert doctors_line(site) == ("warn", "your login to 'crm' has ended")

    assert protected.login(site, "bob", pastes=True)[0] == 0
    assert output(site.call("only_bob")) == "yours"
    assert "did not revoke" not in site.twogate("logout", "crm").stdout
    assert_asks_for_login(site.call("whoami"))
    assert "not signed in" in site.twogate("logout", "crm").stdout

    seen = protected.steer()
    with browser() as client:
        last = {"authorization": f"Bearer {seen['tokens'][-2]}"}
        assert client.post(protected.url, headers=last, json={}).status_code == 401
    assert (seen["calls"].count(["update", "alice"]), seen["strays"]) == (1, [])
    signed_in, ended, signed_out = "server_signed_in", "server_sign_in_ended", "server_signed_out"
    assert events(site) == [signed_in, signed_in, ended, signed_in, signed_out]
    stored = b"".join(file.read_bytes() for file in site.state.rglob("*") if file.is_file())
    assert not [token for token in seen["tokens"] if token.encode() in stored]
    assert site.twogate("audit", "verify").returncode == 0


def test_processes_refresh_a_token_that_has_run_out_once(site, protected):
    configure(site, protected.url, oauth=REGISTERED | {"scopes": ["read"]})
    gateways = [site.start("call") for _ in range(3)]

    def call_all():
        for gateway in gateways:
            print('{"name": "whoami", "arguments": {}}', file=gateway.stdin, flush=True)
        return [json.loads(gateway.stdout.readline()) for gateway in gateways]

    assert [result["ran"] for result in call_all()] == [False] * 3
    protected.steer(set={"life": 1})
    assert protected.login(site, "alice")[0] == 0
    protected.steer(set={"life": 600, "delay": 500})
    time.sleep(1)
    assert [output(result) for result in call_all()] == ["alice"] * 3
    assert protected.steer()["grants"] == ["authorization_code", "refresh_token"]

    # The client's secret goes only to the issuer that the server first named.
    protected.steer(set={"issuer": protected.origin})
    status, said = protected.login(site, "alice")
    assert (status, "`oauth.issuer`" in said) == (1, True), said


@pytest.mark.parametrize(("path", "entry"), [("lazy", {}), ("sse", {"type": "sse"})])
def test_a_connected_client_gets_the_tools_after_a_login(site, protected, path, entry):
    configure(site, f"{protected.origin}/{path}", **entry)
    gateway = site.start("mcp")

    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=gateway.stdin, flush=True)
        while "id" not in (answer := json.loads(gateway.stdout.readline())):
            assert answer["method"].endswith("list_changed")
        return answer["result"]

    ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "t"})
    refusal = ask("tools/call", name="whoami", arguments={})
    assert refusal["isError"]
    assert "`twogate login crm`" in output(refusal)
    assert "twogate_login_crm" in {tool["name"] for tool in ask("tools/list")["tools"]}

    assert protected.login(site, "alice")[0] == 0
    assert json.loads(gateway.stdout.readline())["method"].endswith("list_changed")
    names = {tool["name"] for tool in ask("tools/list")["tools"]}
    assert names == {"whoami", "echo_token", "update", "only_alice"}
    assert output(ask("tools/call", name="only_alice", arguments={})) == "yours"
    assert ask("resources/read", uri="crm://me")["contents"][0]["text"] == "alice"
    protected.steer(revoke="alice")
    assert ask("resources/list")["resources"] == []
    assert "twogate_login_crm" in {tool["name"] for tool in ask("tools/list")["tools"]}


def test_a_server_that_refuses_without_a_challenge(site, protected):
    protected.steer(set={"bare": True})
    configure(site, protected.url)
    assert "twogate login crm" in site.call("whoami")["message"]
    browser_log = site.out / "opened"
    (opener := site.out / "browser").write_text(f'#!/bin/sh\necho "$1" > {browser_log}\n')
    opener.chmod(0o755)
    site.env["BROWSER"] = str(opener)
    assert protected.login(site, "alice")[0] == 0
    assert eventually(lambda: browser_log.exists() and browser_log.read_text()).startswith("http")
    assert output(site.call("whoami")) == "alice"


def test_client_credentials(site, protected):
    configure(site, protected.url, oauth=SERVICE | {"client_secret": "service-secret-7f3a9c"})
    assert output(site.call("whoami")) == "service"
    protected.steer(expire="service")
    assert output(site.call("echo_token")) == "you sent [masked:oauth-token]"
    refused = site.call("update")
    assert (refused["ran"], "scopes" in refused["message"]) == (False, True), refused
    assert protected.steer()["grants"] == ["client_credentials"] * 2

    wrong = {"client_secret": "wrong-secret-1a2b3c", "scopes": ["read", "write"]}
    configure(site, protected.url, oauth=SERVICE | wrong)
    refused = site.call("whoami")
    assert (refused["ran"], "invalid_client" in refused["message"]) == (False, True), refused
    assert doctors_line(site)[0] == "fail"


@needs("bwrap")
def test_a_sandbox_reaches_neither_a_login_nor_a_secret(site, protected):
    site.env["CLIENT_SECRET"] = "registered-secret-5d1e8b"
    servers = {"crm": {"url": protected.url, "oauth": REGISTERED}}
    tools = {"mcpServers": servers, "builtin_tools": ["run_shell_command"]}
    site.configure({"read": [site.state.parent]}, **tools)
    assert protected.login(site, "alice")[0] == 0
    assert output(site.call("whoami")) == "alice"
    look = f"cat {site.state}/fingerprint.key {site.state}/log.sqlite | wc -c; env | grep -c SECRET"
    site.write("look.sh", f"exec 2>/dev/null; {look}")  # in a script, which no rule reads
    assert output(result := site.sh("sh look.sh")).split() == ["0", "0"], result
    site.stop()
    site.configure(profile="none", **tools)
    assert site.sh("twogate logout crm")["status"] == "permission_denied"


def test_login_says_what_is_wrong(site):
    servers = {
        "crm": {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer a"}},
        "local": {"command": "true"},
    }
    site.configure(mcpServers=servers)
    for name, cause in (("crm", "Authorization header"), ("cr", "'crm'?"), ("local", "`url`")):
        done = site.twogate("login", name)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
