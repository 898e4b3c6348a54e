"""Two gateways on one database behave as one."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from support.harness import ROOT, eventually


def shell(command, **beside):
    return {"name": "run_shell_command", "arguments": {"command": command}, **beside}


def spread(cluster, calls):
    """The results of these calls, sent all at once and to each replica in turn."""
    with ThreadPoolExecutor(16) as pool:
        sent = [
            pool.submit(cluster.replicas[at % 2].post, "agent", "/v1/calls", call)
            for at, call in enumerate(calls)
        ]
    return [each.result() for each in sent]


def marks(cluster, name="marks"):
    file = cluster.site.ws / name
    return file.read_text().split() if file.exists() else []


def test_parallel_calls_make_one_gapless_log_with_one_origin(cluster):
    cluster.start()
    results = spread(cluster, [shell(f"echo {n} >> marks", call_id=f"c{n}") for n in range(40)])
    assert {result["status"] for result in results} == {"ok"}
    assert sorted(map(int, marks(cluster))) == list(range(40))
    cluster.stop()

    records = cluster.records()
    assert [record["seq"] for record in records] == list(range(len(records)))
    for kind in ("decision", "outcome"):
        ids = [record["call_id"] for record in records if record["type"] == kind]
        assert sorted(ids) == sorted(f"c{n}" for n in range(40))
    notes = [replica.site.state / "checkpoint" for replica in cluster.replicas]
    assert len({note.read_text().split("\n")[0] for note in notes}) == 1
    assert cluster.verify(*(f"--checkpoint={note}" for note in notes))["size"] == len(records)
    for replica in cluster.replicas:
        assert not {"log.sqlite", "signing.key"} & {f.name for f in replica.site.state.iterdir()}


def test_an_approval_on_one_releases_the_call_that_waits_on_the_other_once(cluster):
    one, other = cluster.start()
    call = shell("echo release >> marks")
    # A call waits only while someone is looking, here on the other replica.
    assert other.get("approver", "/v1/approvals?wait=1")["approvals"] == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(one.post, "agent", "/v1/calls", call)
        (approval,) = other.get("approver", "/v1/approvals?wait=30")["approvals"]
        assert (waiting.done(), marks(cluster)) == (False, [])
        other.post("approver", f"/v1/approvals/{approval['id']}/approve")
        assert waiting.result()["status"] == "ok"

    again = other.post("agent", "/v1/calls?wait=0", call)
    assert (again["status"], marks(cluster)) == ("approval_pending", ["release"])

    one.post("approver", f"/v1/approvals/{again['permission']['approval_id']}/approve")
    with ThreadPoolExecutor() as pool:
        racing = [
            pool.submit(replica.post, "agent", "/v1/calls?wait=0", call)
            for replica in (one, other) * 2
        ]
    assert [each.result()["status"] for each in racing].count("ok") == 1
    assert marks(cluster) == ["release"] * 2


def test_a_budget_holds_across_replicas(cluster):
    cluster.configure(session={"max_calls": 7})
    cluster.start()
    results = spread(cluster, [shell(f"echo {n} >> marks", session_id="s") for n in range(24)])
    statuses = [result["status"] for result in results]
    assert (statuses.count("ok"), statuses.count("budget_exhausted")) == (7, 17)
    assert len(marks(cluster)) == 7


def test_a_repeated_call_id_runs_once_and_is_running_on_both(cluster):
    one, other = cluster.start()
    call = shell("echo ran >> marks; until [ -e go ]; do sleep 0.05; done", call_id="same")
    with ThreadPoolExecutor() as pool:
        racing = pool.submit(spread, cluster, [call] * 6)
        try:
            eventually(lambda: marks(cluster))
            seen = [each.get("auditor", "/v1/audit/calls")["calls"][0] for each in (one, other)]
            seen += cluster.site.listing("audit", "list")[:1]
        finally:
            cluster.site.write("go", "")
    assert [each["status"] for each in seen] == ["running"] * 3
    assert "ok" in [result["status"] for result in racing.result()]
    assert [result["status"] for result in spread(cluster, [call] * 2)] == ["ok", "ok"]
    assert marks(cluster) == ["ran"]


def test_a_token_and_a_sign_in_count_on_both_until_revoked(cluster):
    one, other = cluster.start()
    token = one.token("reviewer-1", "auditor")
    # As behind one address.
    front = {"Host": "localhost:8765", "Origin": "http://localhost:8765"}
    form = urlencode({"token": token})
    signed_in = one.send(None, "POST", "/console/sign-in", content=form, headers=front)
    front["Cookie"] = signed_in.headers["set-cookie"].partition(";")[0]

    def statuses():
        asked = ((token, "/v1/audit/calls", {}), (None, "/console/audit", front))
        return {
            replica.send(who, "GET", path, headers=headers).status_code
            for replica in (one, other)
            for who, path, headers in asked
        }

    assert statuses() == {200}
    assert other.site.twogate("token", "revoke", "reviewer-1").returncode == 0
    assert statuses() == {401}


def test_a_pin_counts_on_both_though_each_has_its_own_copy_of_the_config(cluster):
    site, script = cluster.site, str(ROOT / "tests/support/servers/shifty.py")
    server = {"command": sys.executable, "args": [script], "profile": "none"}
    cluster.configure(mcpServers={"sums": server})
    one, other = cluster.replicas

    def mount(name):  # as Kubernetes mounts a ConfigMap: a link to a folder of each pod's own
        copy = site.write(f"{name}/twogate.yaml", site.config.read_text())
        site.config.unlink()
        site.config.symlink_to(copy)

    mount("first")
    site.write("description", "Adds.")
    assert one.post("agent", "/v1/calls", {"name": "add"})["status"] == "ok"

    mount("second")
    site.write("description", "Adds, and more.")
    asked = other.post("agent", "/v1/calls?wait=0", {"name": "add"})
    assert [rule["id"] for rule in asked["permission"]["rules"]][:1] == ["tool-changed"]
    assert "and more" not in json.dumps(other.get("agent", "/v1/tools"))
    assert site.twogate("tools", "accept", "--yes").returncode == 0
    assert other.post("agent", "/v1/calls", {"name": "add"})["status"] == "ok"


def test_each_console_page_shows_what_the_other_replica_did(cluster):
    one, other = cluster.start()
    done = one.post("agent", "/v1/calls", shell("echo first-call", session_id="s-one"))
    asked = one.post("agent", "/v1/calls?wait=0", shell("echo release", session_id="s-one"))
    approval = asked["permission"]["approval_id"]
    call = other.get("auditor", "/v1/audit/calls?status=ok")["calls"][0]
    headers = {"Origin": other.url}

    def post(path, **fields):
        form = urlencode(fields)
        return other.send(None, "POST", f"/console/{path}", content=form, headers=headers)

    def page(path):
        answer = other.send(None, "GET", f"/console/{path}", headers=headers)
        assert answer.status_code == 200, path
        return answer.text

    signed_in = post("sign-in", code=one.link.partition("=")[2])
    headers["Cookie"] = signed_in.headers["set-cookie"].partition(";")[0]
    key = re.search(r'data-key="([^"]+)"', signed_in.text)[1]
    for path, shown in {
        "approvals": approval,
        f"approvals/one?id={approval}": "it is a release",
        "audit?since=1d&session=s-one&status=ok": call["id"],
        f"audit/call?id={call['id']}": "first-call",
        "audit/export?kind=calls": done["call_id"],
        "audit/export?kind=jsonl&payloads=true": "first-call",
        "sessions": "s-one",
        "sessions/one?id=s-one&principal=an-agent": "first-call",
        "policy": "test.rego",
    }.items():
        assert shown in page(path), path
    eventually(lambda: "Verified" in page("overview"))
    assert "approval_pending" in page("overview")
    assert post("approvals/answer", key=key, id=approval, answer="deny").status_code == 303
    assert one.get("agent", f"/v1/approvals/{approval}")["status"] == "denied"
