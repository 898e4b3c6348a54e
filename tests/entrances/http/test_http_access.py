"""Who gets in."""

import json
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import jwt
import pytest

from support.harness import ROOT, eventually, needs
from twogate.config.settings import OidcSettings
from twogate.entrances.http import metadata
from twogate.model import Role

METADATA = "/.well-known/oauth-protected-resource"
OPEN = {"/healthz", "/readyz", METADATA, f"{METADATA}/mcp"}
ROLES = {
    "GET /v1/tools": {"agent"},
    "POST /v1/tools/denied": {"agent"},
    "POST /v1/calls": {"agent"},
    "POST /v1/admissions": {"agent"},
    "POST /v1/outcomes": {"agent"},
    "POST /v1/completion": {"agent"},
    "GET /v1/sessions/x": {"agent", "auditor"},
    "GET /v1/approvals": {"approver", "auditor"},
    "GET /v1/approvals/x": {"agent", "approver", "auditor"},
    "POST /v1/approvals/x/approve": {"approver"},
    "POST /v1/approvals/x/deny": {"approver"},
    "POST /v1/approvals/x/withdraw": {"approver"},
    "GET /v1/audit/calls": {"auditor"},
    "GET /v1/audit/calls/x": {"auditor"},
    "GET /metrics": {"auditor"},
}
MCP = {f"{method} /mcp": {"agent"} for method in ("POST", "GET", "DELETE")}
PROVIDER = ROOT / ".tools/npm/node_modules/oidc-provider/lib/index.js"
SCHEMATHESIS = ROOT / ".tools/schemathesis/bin/schemathesis"
AUDIENCE = "https://gate.example.com"


def test_every_route_with_no_token_and_with_each_role(site, service):
    paths = service.get("agent", "/openapi.json")["paths"]
    routes = {
        f"{method.upper()} {re.sub('{.*}', 'x', path)}"
        for path in paths.keys() - OPEN
        for method in paths[path]
    }
    assert routes == ROLES.keys()
    for token in (None, "tg_wrong", "a.b.c"):
        site.stop()  # or so many requests without a valid token would meet their limit
        for route in (*routes, *MCP, "GET /openapi.json", "GET /no-such-page", "GET /healthz/"):
            answer = service.send(token, *route.split())
            assert answer.status_code == 401, route
            assert "resource_metadata=" in answer.headers["www-authenticate"]
    for route, roles in (ROLES | MCP).items():
        statuses = {r: service.send(r, *route.split()).status_code for r in Role}
        assert {role for role, status in statuses.items() if status != 403} == roles, route
    assert {service.send(None, "GET", path).status_code for path in OPEN} == {200}


def test_a_foreign_host_or_origin_is_refused(site, service):
    site.configure(profile="none", serve={"url": "https://Gate.example.com:443/"})

    def status(**headers):
        return service.send("agent", "GET", "/v1/tools", headers=headers).status_code

    assert status() == status(origin=service.url) == status(host="localhost:1") == 200
    assert status(host="gate.example.com", origin="https://gate.example.com") == 200
    for host in ("evil.example", "localhost.evil.example", "evil@localhost", "localhost/x"):
        assert status(host=host) in (400, 421), host
    for origin in ("https://evil.example", "null", "", "http://127.0.0.1:1"):
        assert status(origin=origin) == 403, origin


def test_a_token_is_kept_hashed_and_can_be_revoked(site, service):
    first, second = (service.token("bot", "agent", "--days", "1") for _ in range(2))
    sessions = [service.post(each, "/v1/calls", {})["session_id"] for each in (first, second)]
    assert sessions == [token["id"] for token in site.listing("token", "list")]
    assert not any(first.encode() in f.read_bytes() for f in site.state.rglob("*") if f.is_file())
    for name, expected in ((sessions[0], [401, 200]), ("bot", [401, 401])):
        assert site.twogate("token", "revoke", name).returncode == 0
        assert [
            service.send(t, "GET", "/v1/tools").status_code for t in (first, second)
        ] == expected
    assert site.twogate("token", "revoke", "bot").returncode == 2
    assert site.twogate("token", "create", "a b", "--role", "agent").returncode == 2
    assert site.twogate("audit", "verify").returncode == 0


def test_a_port_in_use_is_a_clear_error(site, service):
    service.start()
    done = site.twogate("serve", "--port", service.url.rpartition(":")[2])
    assert (done.returncode, "already in use" in done.stderr) == (2, True)


OVERAGE = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "x"}}}
UNKNOWN_GROUPS = {
    "overage": OVERAGE,
    "some": OVERAGE | {"groups": ["bots"]},
    "implicit": {"hasgroups": True},
    "objects": {"groups": [{"name": "contractors"}]},
    "mapping": {"groups": {"contractors": True}},
    "joined": {"groups": "bots,contractors"},
    "quoted": {"groups": '["contractors"]'},
}
KNOWN_GROUPS = {"none": {}, "one": {"groups": "contractors"}, "ldap": {"groups": "cn=a,dc=b"}}


@pytest.fixture
def issuer():
    if not (shutil.which("node") and PROVIDER.exists()):
        pytest.skip("needs Node and oidc-provider, which .ci/run installs")
    groups = {"bot": ["bots"], "late": ["bots"], "lead": ["bots", "leads"], "nobody": []}
    groups["brief"] = ["bots"]
    groups |= UNKNOWN_GROUPS | KNOWN_GROUPS | {"roles": OVERAGE | {"roles": ["bots"]}}
    argv = ["node", ROOT / "tests/support/servers/oidc.mjs", PROVIDER, json.dumps(groups)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[1] for line in process.stdout if line.startswith("issuer "))
        finally:
            process.kill()


def issued(issuer, client, audience=AUDIENCE):
    form = {"grant_type": "client_credentials", "resource": audience}
    answer = httpx2.post(f"{issuer}/token", data=form, auth=(client, "secret"), trust_env=False)
    return answer.raise_for_status().json()["access_token"]


def with_oidc(site, issuer):
    roles = {"agent": ["bots"], "approver": ["leads"]}
    oidc = {"issuer": issuer, "audience": AUDIENCE, "groups_claim": "realm.groups", "roles": roles}
    site.configure(profile="none", serve={"oidc": oidc})


def test_groups_that_are_unknown_are_not_none(site, service, issuer):
    roles = {"agent": ["*"], "approver": ["*"]}
    oidc = {"issuer": issuer, "audience": AUDIENCE, "roles": roles}
    site.policy('package twogate.t\nallow := true\ndeny if "contractors" in input.principal.groups')
    site.configure(profile="none", serve={"oidc": oidc})
    call = {"name": "write_file", "arguments": {"path": "new", "content": ""}}
    for token in (issued(issuer, client) for client in UNKNOWN_GROUPS):
        answers = (
            service.send(token, "POST", "/v1/calls", json=call),
            service.send(token, "GET", "/v1/approvals"),
            service.send(
                None,
                "POST",
                "/console/sign-in",
                data={"token": token},
                headers={"origin": service.url},
            ),
        )
        for answer in answers:
            assert (answer.status_code, "groups are unknown" in answer.text) == (401, True)
    assert not (site.ws / "new").exists()
    ends = [
        service.post(issued(issuer, name), "/v1/calls", call)["status"] for name in KNOWN_GROUPS
    ]
    assert ends == ["ok", "permission_denied", "ok"]
    site.configure(profile="none", serve={"oidc": oidc | {"groups_claim": "roles"}})
    assert service.post(issued(issuer, "roles"), "/v1/calls", call)["status"] == "ok"


def test_a_providers_tokens(site, service, issuer):
    with_oidc(site, issuer)
    about = service.get(None, METADATA)
    assert (about["resource"], about["authorization_servers"]) == (service.url, [issuer])
    bot, lead = issued(issuer, "bot"), issued(issuer, "lead")
    call = {"name": "write_file", "arguments": {"path": "release", "content": ""}}
    for token, status in ((lead, 403), (bot, 200)):
        approval = service.post(token, "/v1/calls", call)["permission"]["approval_id"]
        assert service.send(lead, "POST", f"/v1/approvals/{approval}/approve").status_code == status
    assert service.post(bot, "/v1/calls", call)["status"] == "ok"
    assert site.listing("audit", "list")[-1]["principal"] == "bot"

    claims = jwt.decode(bot, options={"verify_signature": False})
    header = {"kid": jwt.get_unverified_header(bot)["kid"]}
    refused = [
        issued(issuer, "late"),
        issued(issuer, "bot", "https://other.example.com"),
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, "k" * 32, "HS256", header),
        f"{lead.rpartition('.')[0]}.{bot.rpartition('.')[2]}",
    ]
    assert [service.send(each, "GET", "/v1/tools").status_code for each in refused] == [401] * 5
    assert service.send(issued(issuer, "nobody"), "GET", "/v1/tools").status_code == 403


def test_mcp_is_a_resource_of_its_own(site, service, issuer):
    oidc = {"issuer": issuer, "audience": AUDIENCE, "roles": {"agent": ["*"]}, "scopes": ["a", "b"]}
    site.configure(profile="none", serve={"url": AUDIENCE, "oidc": oidc})
    for path, own in (("/mcp", "/mcp"), ("/mcp/", "/mcp/"), ("/v1/tools", "")):
        challenge = service.send(None, "GET", path).headers["www-authenticate"]
        assert challenge == f'Bearer resource_metadata="{AUDIENCE}{METADATA}{own}", scope="a b"'
        about = service.get(None, METADATA + own)
        assert (about["resource"], about["scopes_supported"]) == (AUDIENCE + own, ["a", "b"])
    for audience, paths in {
        AUDIENCE: ["/mcp", "/v1/tools"],
        f"{AUDIENCE}/mcp": ["/mcp"],
        f"{AUDIENCE}/other": [],
        "https://other.example.com/mcp": [],
    }.items():
        token = issued(issuer, "bot", audience)
        answers = {path: service.send(token, "GET", path) for path in ("/mcp", "/v1/tools")}
        assert [path for path in answers if answers[path].status_code != 401] == paths


def test_the_scopes_and_audiences_that_need_no_config():
    entra = OidcSettings("https://login.microsoftonline.com/t/v2.0", "1234-abcd", {})
    assert metadata.challenge(entra, AUDIENCE, "/mcp").endswith('scope="1234-abcd/.default"')
    # The audience of another service says nothing of what lies beneath this one's origin.
    other = OidcSettings("https://login.example.com", "https://api.example.com", {})
    assert "scopes_supported" not in metadata.document(other, AUDIENCE, METADATA)
    assert metadata.other_audiences(other, AUDIENCE, "/mcp") == []


def test_a_call_waits_no_longer_than_its_token_lasts(site, service, issuer):
    with_oidc(site, issuer)
    call = {"name": "write_file", "arguments": {"path": "release", "content": ""}}
    first = service.post(issued(issuer, "brief"), "/v1/calls", call)
    site.start("approvals", "watch", "--json").stdout.readline()
    token = issued(issuer, "brief")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(service.post, token, "/v1/calls", call)
        expiry = jwt.decode(token, options={"verify_signature": False})["exp"]
        eventually(lambda: time.time() > expiry and len(site.listing("audit", "list")) == 2)
        site.twogate("approvals", "approve", first["permission"]["approval_id"])
        assert held.result()["status"] == "approval_pending"
    assert not (site.ws / "release").exists()
    assert service.post(issued(issuer, "brief"), "/v1/calls", call)["status"] == "ok"


def test_a_provider_that_has_no_keys_lets_nobody_in(site, service, web):
    with_oidc(site, web().url)
    token = jwt.encode({"sub": "a"}, "k" * 32)
    assert service.send(token, "GET", "/v1/tools").status_code == 503
    assert service.send("agent", "GET", "/v1/tools").status_code == 200


@needs("bwrap")
@pytest.mark.skipif(not SCHEMATHESIS.exists(), reason="needs schemathesis; see .ci/run")
@pytest.mark.parametrize("role", ["agent", "approver", "auditor"])
def test_schemathesis_finds_no_server_error(site, service, role):
    site.configure(builtin_tools=["read_file"], approvals={"wait": 0})
    description = service.get(role, "/openapi.json")
    del description["paths"]["/v1/approvals"]["get"]["parameters"]  # it would only wait
    file = site.write("openapi.json", json.dumps(description))
    argv = [SCHEMATHESIS, "run", file, "--url", service.url]
    argv += ["--checks", "not_a_server_error", "--seed", "1", "--max-examples", "15"]
    argv += ["--phases", "examples,coverage,fuzzing", "--include-tag", role]
    argv += ["--header", f"Authorization: Bearer {service.tokens[role]}"]
    done = subprocess.run(argv, cwd=site.out, env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"[1-9]\d+ generated", done.stdout), done.stdout
