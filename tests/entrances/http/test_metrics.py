"""`/metrics`."""

import re

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from support.harness import needs


def samples(text):
    families = text_string_to_metric_families(text)
    every = (sample for family in families for sample in family.samples)
    return {
        (one.name, *(one.labels[key] for key in sorted(one.labels))): one.value for one in every
    }


def test_calls_are_counted_and_make_no_series(service):
    before = samples(service.send("auditor", "GET", "/metrics").text)
    for path in ("fine", "frozen", "release"):
        call = {"name": "write_file", "arguments": {"path": path, "content": ""}}
        service.post("agent", "/v1/calls", call | {"session_id": path})
    service.post("agent", "/v1/calls", {"name": "made_up", "arguments": {}})
    service.post("agent", "/v1/admissions", {"call_id": "c", "name": "own"})
    service.post("agent", "/v1/outcomes", {"call_id": "c", "status": "tool_error"})
    after = samples(service.send("auditor", "GET", "/metrics").text)
    assert after.keys() == before.keys()
    assert {key[1:]: n for key, n in after.items() if key[0] == "twogate_calls_total" and n} == {
        ("allow", "ok"): 1,
        ("allow", "tool_error"): 1,
        ("deny", "permission_denied"): 1,
        ("ask", "approval_pending"): 1,
        ("none", "invalid_input"): 1,
    }
    assert after["twogate_call_duration_seconds_count",] == 4
    assert after["twogate_step_duration_seconds_count", "policy"] == 4
    assert after["twogate_step_duration_seconds_count", "log"] >= 7
    assert (after["twogate_approvals_pending",], after["twogate_calls_in_flight",]) == (1, 0)
    assert after["process_resident_memory_bytes",] > 0


@needs("bwrap")
def test_a_port_of_its_own_serves_the_metrics_alone(site, service):
    site.configure(serve={"metrics_port": 0})
    call = {"name": "write_file", "arguments": {"path": str(site.out / "x"), "content": ""}}
    assert service.post("agent", "/v1/calls", call)["status"] == "sandbox_denied"
    url = re.search(r"metrics are at (\S+)/metrics", (site.out / "serve.log").read_text())[1]
    with httpx2.Client(base_url=url, trust_env=False) as client:
        assert samples(client.get("/metrics").text)["twogate_sandbox_blocks_total", "fs_write"] == 1
        assert {client.get(path).status_code for path in ("/v1/tools", "/console/")} == {404}
    assert service.send(None, "GET", "/metrics").status_code == 401
