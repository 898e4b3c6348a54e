"""Sign-in at an authorization server with other habits than oidc-provider's."""

import re

from support.harness import output, records
from support.oauth import browser, link_in, onward
from support.serving import Service


def configure(site, other, oauth=True):
    servers = {"crm": {"url": other.url, "oauth": oauth}}
    site.configure(profile="none", builtin_tools=[], mcpServers=servers)


def endpoints(other):
    urls = {"authorization_url": f"{other.issuer}/authorize", "token_url": f"{other.issuer}/token"}
    return {"client_id": "app", **urls}


def test_an_issuer_that_only_the_config_describes(site, other):
    other.metadata, other.resource["scopes_supported"] = None, ["read"]
    configure(site, other)
    assert "`oauth.token_url`" in other.login(site, "alice")[1]

    configure(site, other, endpoints(other) | {"audience": "crm", "resource": "https://crm.test"})
    for stranger in (f"{other.origin}/ten", f"{other.origin}/other", "http:"):
        other.answers_with = {"iss": stranger}
        status, said = other.login(site, "alice")
        assert (status, "`oauth.issuer`" in said, other.asked("token")) == (1, True, []), said
    other.answers_with = {"iss": other.issuer}
    assert other.login(site, "alice")[0] == 0
    asked = other.asked("authorize")[-1]
    wanted = {"scope": "read", "audience": "crm", "resource": "https://crm.test"}
    assert {key: asked.get(key) for key in wanted} == wanted
    other.expire()
    assert output(site.call("whoami")) == "alice"

    other.expire()
    [refresh_token] = (token for token in other.users if token.startswith("rt-"))
    busy = {"error": "busy", "error_description": "." * 193 + refresh_token}  # cut in the token
    other.pages["/tenant/token"] = (503, busy)
    said = site.call("whoami")["message"]
    assert re.search(r"HTTP 503.*Try again in \d s", said)
    assert refresh_token[:7] not in said


def test_an_endpoint_that_is_not_applied_gets_a_warning(site, other):
    configure(site, other, {"client_id": "app", "token_url": f"{other.issuer}/token"})
    assert re.search("token_url.*not applied", site.twogate("logout", "crm").stderr)


def test_a_names_next_holder_gets_no_login(site, other):
    other.token = {"token_type": "bearer"}  # with no end, and nothing to refresh it by
    configure(site, other)
    service = Service(site)

    def call(token):
        return service.post(token, "/v1/calls", {"name": "whoami", "arguments": {}})

    first, bob = (service.token(name, "agent") for name in ("alice", "bob"))
    for token, user in ((first, "alice"), (bob, "bob")):
        assert other.follow(link_in(call(token)), token, user).status_code == 200
    second = service.token("alice", "agent")
    assert (
        "Signed"
        not in site.twogate("token", "revoke", site.listing("token", "list")[0]["id"]).stdout
    )
    assert output(call(second)) == "alice"

    assert "Signed alice out of crm" in site.twogate("token", "revoke", "alice").stdout
    third = service.token("alice", "agent")
    link, unused = link_in(call(third)), link_in(call(third))
    assert output(call(bob)) == "bob"
    signed_out = [each for each in records(site) if each.get("event") == "server_signed_out"]
    assert [each["principal"] for each in signed_out] == ["alice"]

    with browser() as own:  # nor one that was under way
        back = other.consent(onward(own.post(link, data={"token": third})), "alice")
        assert site.twogate("token", "revoke", "alice").returncode == 0
        assert own.get(back).status_code == 403
        assert own.post(unused, data={"token": service.token("alice", "agent")}).status_code == 403


def test_a_token_does_not_follow_a_redirect(site, other):
    configure(site, other)
    assert other.login(site, "alice")[0] == 0
    other.pages["/mcp"] = (307, "", ("location", "http://127.0.0.1:1/mcp"))
    assert "to 127.0.0.1:1/mcp, which Twogate does not follow" in site.call("whoami")["message"]
