"""An agent's calls over HTTP, and the approver who answers them."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from support.harness import eventually
from support.images import png
from twogate.entrances import model_apis
from twogate.model import Result, Retry, Status, Tool


def write(path, content="x", **beside):
    return {"name": "write_file", "arguments": {"path": path, "content": content}, **beside}


def test_each_api_gets_its_own_shapes(site, service):
    site.write("a.txt", "hello")
    name, good, bad = "read_file", {"path": "a.txt"}, {"path": "frozen"}

    def offered(api):
        return service.get("agent", f"/v1/tools?format={api}")["tools"][0]

    def reply(api, call):
        return service.post("agent", f"/v1/calls?format={api}", call)["reply"]

    schema = offered("mcp")["inputSchema"]
    assert offered("anthropic")["input_schema"] == schema
    assert offered("openai")["function"]["parameters"] == schema
    assert offered("openai-responses")["parameters"] == schema
    assert offered("gemini")["functionDeclarations"][0]["parametersJsonSchema"] == schema
    block = {"tool_use_id": "a", "content": [{"type": "text", "text": "hello"}], "is_error": False}
    assert reply("anthropic", {"type": "tool_use", "id": "a", "name": name, "input": good}) == {
        "role": "user",
        "content": [{"type": "tool_result", **block}],
    }
    function = {"name": name, "arguments": json.dumps(good)}
    assert reply("openai", {"type": "function", "id": "b", "function": function}) == {
        "role": "tool",
        "tool_call_id": "b",
        "content": "hello",
    }
    assert reply("openai-responses", {"type": "function_call", "call_id": "c", **function}) == {
        "type": "function_call_output",
        "call_id": "c",
        "output": "hello",
    }
    [part] = reply("gemini", {"functionCall": {"name": name, "args": good}})["parts"]
    assert part == {"functionResponse": {"name": name, "response": {"output": "hello"}}}
    [part] = reply("gemini", {"functionCall": {"id": "d", "name": name, "args": bad}})["parts"]
    assert part["functionResponse"]["id"] == "d"
    assert "it is frozen" in part["functionResponse"]["response"]["error"]


@pytest.mark.parametrize("name", ["wiki.search", "a/b", "9lives", "x" * 128])
def test_a_name_that_a_model_api_refuses_is_respelt_both_ways(name):
    tools = [Tool(each, {"inputSchema": {}}) for each in (name, "wiki_search")]
    offered = model_apis.tool_list("anthropic", tools)[0]["name"]
    assert offered.isidentifier()
    assert len(offered) <= 64
    assert model_apis.real_name(offered, tools) == name


def test_content_that_is_not_text():
    data = base64.b64encode(png(1, 1)).decode()
    image = {"type": "image", "mimeType": "image/png", "data": data}
    content = (image, {"type": "text", "text": ""})
    result = Result("c", "s", "t", Status.OK, True, Retry.NEVER, "OK", content, noteworthy=False)
    [block] = model_apis.answer(result, "anthropic", "t")["reply"]["content"][0]["content"]
    assert block["source"] == {"type": "base64", "media_type": "image/png", "data": data}
    assert (
        model_apis.answer(result, "openai", "t")["reply"]["content"]
        == "[Not text: image, image/png]"
    )


def test_a_repeated_id_runs_once_and_only_for_its_own_principal(site, service):
    call = write("a", id="one", session_id="s")
    first = service.post("agent", "/v1/calls", call)
    (site.ws / "a").unlink()
    assert service.post("agent", "/v1/calls", call) == first
    changed = service.post("agent", "/v1/calls", write("b", id="one", session_id="s"))
    assert (changed["status"], list(site.ws.glob("[ab]"))) == ("invalid_input", [])
    service.post(service.token("other", "agent"), "/v1/calls", call)
    assert (site.ws / "a").exists()


def test_a_bad_body_is_a_result_and_a_huge_one_is_refused(site, service):
    site.configure(profile="none", limits={"request": "1KiB"})
    for body in (b"", b"[", b"3", b'{"name": "a", "name": "b"}', b'{"name": "\\ud800"}', b"\xff"):
        answer = service.send("agent", "POST", "/v1/calls?format=gemini", content=body)
        assert (answer.status_code, answer.json()["status"]) == (200, "invalid_input")
    huge = service.send("agent", "POST", "/v1/calls", json=write("a", "x" * 2000))
    assert (huge.status_code, (site.ws / "a").exists()) == (413, False)


def test_a_caller_that_runs_the_tool_takes_two_steps(site, service):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}

    def admit(path, call_id):
        call = {"id": call_id, "name": "mine", "arguments": {"path": path}, "input_schema": schema}
        return service.post("agent", "/v1/admissions", call)

    assert (admit(3, "a")["status"], admit("frozen", "b")["admitted"]) == ("invalid_input", False)
    assert admit("fine", "c")["admitted"] is True
    assert admit("fine", "c")["admitted"] is False
    report = {"call_id": "c", "status": "tool_error", "output": "no luck"}
    stranger = service.token("other", "agent")
    for who, body in ((stranger, report), ("agent", report | {"call_id": "b"})):
        assert service.send(who, "POST", "/v1/outcomes", json=body).status_code == 404
    service.process.terminate()
    service.process.wait()
    result = service.post("agent", "/v1/outcomes", report)
    assert (result["status"], result["isolation"]["enforced"]) == ("tool_error", False)
    assert service.post("agent", "/v1/outcomes", report | {"status": "ok"}) == result
    calls = service.get("auditor", "/v1/audit/calls")["calls"]
    assert [c["status"] for c in calls] == ["invalid_input", "permission_denied", "tool_error"]
    rest = service.get("auditor", f"/v1/audit/calls?after={calls[0]['seq']}&limit=1")
    assert rest["calls"] == calls[1:2]
    earlier = service.get("auditor", f"/v1/audit/calls?order=newest&before={calls[2]['seq']}")
    assert earlier["calls"] == calls[1::-1]
    denied = service.get("auditor", "/v1/audit/calls?since=7d&status=permission_denied")
    assert denied["calls"] == calls[1:2]


def test_an_outcome_as_clients_really_send_it(service):
    call = {"functionCall": {"name": "db.query", "args": {}}}
    call_id = service.post("agent", "/v1/admissions?session_id=s", call)["call_id"]
    report = {"call_id": call_id, "session_id": "s", "status": "ok", "output": "cut \ud83d"}
    form = {"content-type": "application/x-www-form-urlencoded"}
    path = "/v1/outcomes?format=gemini"
    answer = service.send("agent", "POST", path, content=json.dumps(report), headers=form)
    [part] = answer.json()["reply"]["parts"]
    assert part["functionResponse"].keys() == {"name", "response"}
    assert part["functionResponse"]["name"] == "db.query"
    assert part["functionResponse"]["response"]["output"].startswith("cut ?")
    service.post("agent", "/v1/calls", write("a", id="a/b"))
    assert len(service.get("auditor", "/v1/audit/calls/a%2Fb")["calls"]) == 1


def test_an_admission_that_its_client_gave_up_on_keeps_its_approval(service):
    service.get("agent", "/v1/tools")
    service.get("approver", "/v1/approvals?wait=0.1")
    with pytest.raises(httpx2.ReadTimeout):
        service.send("agent", "POST", "/v1/admissions", json=write("release", id="k"), timeout=2)
    [approval] = service.get("approver", "/v1/approvals?wait=30")["approvals"]
    service.post("approver", f"/v1/approvals/{approval['id']}/approve")
    assert service.post("agent", "/v1/admissions", write("release", id="k"))["admitted"] is True


def test_a_call_waits_only_while_an_approver_does(site, service):
    service.get("auditor", "/v1/approvals?wait=0.1")
    pending = service.post("agent", "/v1/calls", write("release", "first"))
    assert pending["status"] == "approval_pending"
    own = f"/v1/approvals/{pending['permission']['approval_id']}"
    assert service.get("agent", own)["status"] == "pending"
    assert service.send(service.token("other", "agent"), "GET", own).status_code == 404
    service.post("approver", f"{own}/deny", {"reason": "Not on a Friday"})
    assert service.send("approver", "POST", f"{own}/approve").status_code == 409
    denied = service.post("agent", "/v1/calls", write("release", "first"))
    assert "Not on a Friday" in denied["message"]

    assert service.get("approver", "/v1/approvals?wait=0.1") == {"approvals": []}
    with ThreadPoolExecutor() as pool:
        held = pool.submit(service.post, "agent", "/v1/calls", write("release", "second", id="r"))
        [approval] = service.get("approver", "/v1/approvals?wait=30")["approvals"]
        assert "+second" in approval["diff"]
        assert not (site.ws / "release").exists()
        service.post("approver", f"/v1/approvals/{approval['id']}/approve")
        assert held.result()["status"] == "ok"
    assert (site.ws / "release").read_text() == "second"
    [story] = service.get("auditor", "/v1/audit/calls/r")["calls"]
    [answer] = (each["record"] for each in story["records"] if "approver" in each["record"])
    assert (answer["approver"], answer["channel"]) == ("an-approver", "http")


def test_a_rule_chooses_who_approves(site, service):
    rule = {"reason": "money", "approvers": "finance", "self_approval": False}
    site.policy(f"package twogate.test\n\nask contains {json.dumps(rule)} if true\n")
    approval = service.post("agent", "/v1/calls", write("a"))["permission"]["approval_id"]
    in_finance = [service.token(n, "approver", "--group", "finance") for n in ("an-agent", "f")]
    path = f"/v1/approvals/{approval}/approve"
    statuses = [service.send(who, "POST", path).status_code for who in ("approver", *in_finance)]
    assert statuses == [403, 403, 200]


def test_a_stop_lets_a_running_call_end(site, service):
    command = "touch started; until [ -e go ]; do sleep 0.05; done; echo done"
    service.get("agent", "/v1/tools")
    with ThreadPoolExecutor() as pool:
        call = {"name": "run_shell_command", "arguments": {"command": command}}
        running = pool.submit(service.post, "agent", "/v1/calls", call)
        eventually((site.ws / "started").exists)
        service.process.terminate()
        site.write("go", "")
        assert running.result()["content"][0]["text"] == "done\n"
    assert service.process.wait() == 0
    assert site.twogate("audit", "verify").returncode == 0


def test_an_outcome_with_a_duplicate_key_is_refused(service):
    service.post("agent", "/v1/admissions", {"call_id": "c", "name": "own"})
    twice = b'{"call_id": "c", "status": "tool_error", "status": "ok"}'
    answer = service.send("agent", "POST", "/v1/outcomes", content=twice)
    assert (answer.status_code, "duplicate key 'status'" in answer.text) == (422, True)
    report = {"call_id": "c", "status": "unresolved"}
    assert service.post("agent", "/v1/outcomes", report)["status"] == "unresolved"


def test_an_admission_says_which_arguments_are_paths(site, service):
    site.policy(
        "package twogate.test\n\nallow := true\n"
        'deny contains input.action.path if input.action.kind == "write"\n'
    )
    call = {"name": "own", "arguments": {"to": "a"}, "argument_roles": {"to": "write"}}
    for more, path in (({}, site.ws / "a"), ({"cwd": str(site.out)}, site.out / "a")):
        answer = service.post("agent", "/v1/admissions", call | more)
        assert [rule["reason"] for rule in answer["permission"]["rules"]] == [str(path)]
    schema = {"type": "object", "properties": {"to": {}}}
    for bad, cause in (
        ({"argument_roles": ["to"]}, "as an object"),
        ({"argument_roles": {"to": "erase"}}, "must be among read"),
        ({"argument_roles": {"to": [{}]}}, "must be among read"),
        ({"argument_roles": {"too": "read"}, "input_schema": schema}, "did you mean 'to'"),
        ({"cwd": "here"}, "absolute"),
    ):
        answer = service.post("agent", "/v1/admissions", call | bad)
        assert (answer["status"], cause in answer["message"]) == ("invalid_input", True)


def test_an_outcome_may_name_its_session_as_its_admission_did(service):
    service.post("agent", "/v1/admissions?session_id=s", {"call_id": "c", "name": "own"})
    result = service.post("agent", "/v1/outcomes?session_id=s", {"call_id": "c", "status": "ok"})
    assert (result["status"], result["session_id"]) == ("ok", "s")
