"""A request that waits for PostgreSQL keeps no other waiting."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from state.replicas.test_replicas import shell

# Once the file `armed` is there, it tells of each wait for the database on the event loop.
SPY = """
import asyncio, os, traceback
from twogate_audit.stores.postgres.connection import Connection

def sync(self, sync=Connection._sync):
    folder = os.path.dirname(__file__)
    if os.path.exists(f"{folder}/armed"):
        if asyncio._get_running_loop():
            print("on the loop:", *traceback.format_stack(), file=open(f"{folder}/told", "a"))
        else:
            open(f"{folder}/told", "a").close()
    return sync(self)

Connection._sync = sync
"""


def test_health_checks_are_answered_while_a_call_waits_for_a_frozen_server(cluster):
    gateway = cluster.replicas[0]
    gateway.site.env["DATABASE_URL"] += "?connect_timeout=100"
    assert gateway.post("agent", "/v1/calls", shell("true"))["status"] == "ok"
    with ThreadPoolExecutor() as pool:
        with cluster.database.frozen():
            call = pool.submit(gateway.post, "agent", "/v1/calls", shell("touch made"))
            for _ in range(5):
                time.sleep(0.1)
                assert gateway.send(None, "GET", "/healthz").status_code == 200
            assert not call.done()
        assert call.result()["status"] == "ok"
    assert (cluster.site.ws / "made").exists()


def test_no_route_reads_the_database_on_the_event_loop(cluster):
    gateway, spy = cluster.replicas[0], cluster.site.out
    handlers = {"check": {"when": "before", "command": "true", "profile": "none"}}
    cluster.configure(session={"remember": ["run_shell_command"]}, handlers=handlers)
    (spy / "sitecustomize.py").write_text(SPY)
    gateway.site.env["PYTHONPATH"] = str(spy)
    gateway.start()
    (spy / "armed").touch()

    for _ in range(2):
        call = shell("true", call_id="same", session_id="s", context={"ticket": 1})
        assert gateway.post("agent", "/v1/calls", call)["status"] == "ok"
    gateway.get("agent", "/v1/tools")
    own = {"name": "mine", "arguments": {}, "call_id": "own", "session_id": "s"}
    assert gateway.post("agent", "/v1/admissions", own)["admitted"]
    gateway.post("agent", "/v1/outcomes", {"call_id": "own", "session_id": "s", "status": "ok"})
    gateway.post("agent", "/v1/completion?session_id=s")
    gateway.get("auditor", "/v1/sessions/s")
    gateway.get("auditor", "/v1/audit/calls")
    gateway.get("approver", "/v1/approvals?wait=0.1")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(gateway.post, "agent", "/v1/calls", shell("echo release"))
        (approval,) = gateway.get("approver", "/v1/approvals?wait=30")["approvals"]
        gateway.get("agent", f"/v1/approvals/{approval['id']}")
        gateway.post("approver", f"/v1/approvals/{approval['id']}/approve")
        assert held.result()["status"] in ("ok", "approval_pending")
    for path in ("/readyz", "/metrics"):
        assert gateway.send("auditor", "GET", path).status_code == 200

    form = {"data": {"token": gateway.tokens["auditor"]}, "headers": {"origin": gateway.url}}
    signed_in = gateway.send(None, "POST", "/console/sign-in", **form)
    cookie = {"cookie": re.sub(";.*", "", signed_in.headers["set-cookie"])}
    for page in ("approvals", "overview", "audit", "sessions", "policy", "absent"):
        status = gateway.send(None, "GET", f"/console/{page}", headers=cookie).status_code
        assert status < 400 or (page, status) == ("absent", 404)
    assert (spy / "told").read_text() == ""
