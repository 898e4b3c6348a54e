"""A token is revoked while its call waits on one replica, and answers come to another."""

from concurrent.futures import ThreadPoolExecutor

from support.harness import eventually

CALL = {"name": "run_shell_command", "arguments": {"command": "echo x >> release"}}
MCP = {"accept": "application/json, text/event-stream"}


def test_a_revoked_token_runs_nothing_and_its_approvals_end(cluster):
    cluster.configure(approvals={"wait": "1h"})
    (one, two), site = cluster.start(), cluster.site
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}

    def rpc(method, params, **headers):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return one.send("agent", "POST", "/mcp", json=body, headers=MCP | headers)

    def both_wait():
        pending = two.get("approver", "/v1/approvals")["approvals"]
        return len(pending) == len(pending[0]["sessions"]) == 2 and pending

    session = {"mcp-session-id": rpc("initialize", hello).headers["mcp-session-id"]}
    sibling = one.token("an-agent", "agent")
    first_token = site.listing("token", "list")[0]["id"]
    # Asked with another token of the same name, so this request outlives the revocation.
    shared = one.post(sibling, "/v1/calls", CALL)["permission"]["approval_id"]
    own_call = CALL | {"arguments": {"command": "echo y >> release"}}
    site.start("approvals", "watch", "--json").stdout.readline()
    with ThreadPoolExecutor() as pool:
        over_v1 = pool.submit(one.post, "agent", "/v1/calls", CALL)
        over_mcp = pool.submit(rpc, "tools/call", own_call, **session)
        pending = eventually(both_wait)
        assert f"Withdrew {pending[1]['id']}" in site.twogate("token", "revoke", first_token).stdout
        assert "has been revoked" in over_mcp.result().text
        two.post("approver", f"/v1/approvals/{shared}/approve", {"scope": "session"})
        assert over_v1.result()["status"] == "permission_denied"
    assert not (site.ws / "release").exists()
    assert one.post(sibling, "/v1/calls", CALL)["status"] == "ok"

    given = two.get("approver", "/v1/approvals?status=approved")["approvals"]
    assert [each["id"] for each in given] == [shared]
    site.twogate("token", "revoke", "an-approver")
    assert two.get(sibling, f"/v1/approvals/{shared}")["status"] == "withdrawn"
    again = two.post(sibling, "/v1/calls?wait=0", CALL)["permission"]["approval_id"]
    other = two.token("other", "approver")
    two.post(other, f"/v1/approvals/{again}/approve")
    assert one.post(other, f"/v1/approvals/{again}/withdraw")["withdrawn_by"] == "other"
    assert one.post(sibling, "/v1/calls?wait=0", CALL)["status"] == "approval_pending"
    assert (site.ws / "release").read_text() == "x\n"
    cluster.verify()
