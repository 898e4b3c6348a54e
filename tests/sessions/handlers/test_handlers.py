"""The user's own commands and URLs, before a call, after it, and at a stop."""

import base64
import hmac
import http.server
import json
import subprocess
import threading

import pytest

from support.harness import eventually, needs, output, running
from support.hooks import AGENTS, before, gateway_pids, hook, shell
from twogate.config.load import read_settings
from twogate.errors import ConfigError
from twogate.model import Caller, Principal
from twogate.pipeline.gateway import Gateway
from twogate_audit.log.record_types import EventRecord
from twogate_audit.read import lookup

pytestmark = needs("bwrap")

ASKS_AND_DENIES = """package twogate.test

allow := true

ask contains "careful" if input.args.path == "careful"

deny contains "frozen" if input.args.path == "frozen"
"""
UPPER = 'for file; do sed -i "s/.*/\\U&/" "$file"; done; echo "formatted $#"'


def handle(site, when, script, settings=None, **keys):
    site.write("checks/check.sh", f"#!/bin/bash\n{script}\n").chmod(0o755)
    handler = {"when": when, "command": "checks/check.sh", **keys}
    site.configure(handlers={"check": handler}, **(settings or {}))


def write(site, path="a.txt", **beside):
    return site.call("write_file", {"session_id": "s", **beside}, path=path, content="text\n")


def entries(site, call_id):
    return site.listing("audit", "show", call_id)[0]["records"]


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append(
            (self.headers, self.rfile.read(int(self.headers["content-length"])))
        )
        status, body = self.server.answer
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def service():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.seen, server.answer = [], (200, b"")
        server.url = f"http://127.0.0.1:{server.server_address[1]}/private-path"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hooked(site):
    yield site
    for pid in gateway_pids(site):
        subprocess.run(["kill", str(pid)])


def test_a_denial_is_the_handlers_and_the_policys_own_decision_stays_on_record(site):
    handle(site, "before", 'grep -q b.txt || exit 0; echo "not b"; exit 2', tools=["write_*"])
    assert write(site)["permission"]["by"] == "policy"
    assert site.sh("echo b.txt")["status"] == "ok"
    result = write(site, "b.txt", call_id="b")
    assert (result["status"], result["permission"]["by"]) == ("permission_denied", "handler")
    assert "by a handler. Handler 'check' says: not b." in result["message"]
    assert not (site.ws / "b.txt").exists()
    (entry,) = entries(site, "b")
    record, rulings = entry["record"], entry["payload"]["rulings"]
    assert (record["by"], record["policy_decision"]) == ("handler", "allow")
    assert record["handlers"][0]["verdict"] == "deny"
    assert "not b" not in json.dumps(record)
    assert [(r.get("handler"), r["decision"]) for r in rulings] == [
        (None, "allow"),
        ("check", "deny"),
    ]
    assert "check says: not b" in site.twogate("audit", "show", "b").stdout
    assert site.twogate("audit", "verify").returncode == 0


def test_it_cannot_loosen_and_runs_neither_for_a_denied_call_nor_for_check(site, service):
    site.policy(ASKS_AND_DENIES)
    site.configure(handlers={"check": {"when": "before", "url": service.url}})
    service.answer = (200, b'{"decision": "allow"}')
    assert write(site, "frozen")["permission"]["by"] == "policy"
    call = json.dumps({"name": "read_file", "arguments": {"path": "a"}})
    assert '"allow"' in site.twogate("check", stdin=call).stdout
    assert service.seen == []
    assert write(site, "careful")["status"] == "approval_pending"
    assert json.loads(service.seen[0][1])["decision"] == "ask"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo broken >&2; exit 1", "exit status 1: broken"),
        ("no-such-program", "status 127"),
        ("kill -9 $$", "status 137"),
        ("echo deny", "neither empty nor JSON"),
        ("""echo '{"decision": "maybe"}'""", "neither empty nor JSON"),
        ("""echo '{"decision": ["deny"]}'""", "neither empty nor JSON"),
        ("""echo '{"decision": "deny", "decision": "allow"}'""", "neither empty nor JSON"),
        ("yes | head -c 5000000", "neither empty nor JSON"),
        ("touch made", "profile 'read-only' blocked writing"),
    ],
)
def test_a_failure_or_nonsense_stops_the_call(site, script, cause):
    handle(site, "before", script)
    result = write(site)
    assert (result["status"], result["ran"]) == ("gateway_error", False)
    assert cause in result["message"]
    assert len(result["message"]) < 1500
    assert not (site.ws / "a.txt").exists()
    assert not (site.ws / "made").exists()


@pytest.mark.parametrize(("when", "status"), [("before", "gateway_error"), ("after", "ok")])
def test_a_late_one_is_ended(site, when, status):
    handle(site, when, "sleep 987.654", timeout="1s")
    result = write(site)
    assert result["status"] == status
    assert "did not answer within 1s" in result["message"]
    eventually(lambda: not running("987.654"))


def test_an_ask_holds_until_a_person_answers_and_then_runs_once(site, service):
    site.configure(handlers={"check": {"when": "before", "url": service.url}})
    service.answer = (200, b'{"decision": "ask", "reason": "unsure"}')
    permission = write(site)["permission"]
    assert (permission["decision"], permission["by"]) == ("ask", "handler")
    assert site.listing("approvals", "list")[0]["reasons"] == ["Handler 'check' says: unsure"]
    service.answer = (200, b"")
    assert write(site)["permission"]["approval_id"] == permission["approval_id"]
    site.twogate("approvals", "approve", permission["approval_id"])
    service.answer = (200, b'{"decision": "ask", "reason": "in other words"}')
    result = write(site)
    assert (result["status"], result["permission"]["by"]) == ("ok", "reviewer")
    assert write(site)["status"] == "approval_pending"


def test_an_ask_holds_in_a_session_that_has_a_label(site, service):
    handler = {"when": "before", "url": service.url, "tools": ["write_file"]}
    site.configure(handlers={"check": handler}, session={"labels": {"seen": ["read_file"]}})
    site.write("read.txt", "text\n")
    assert site.call("read_file", {"session_id": "s"}, path="read.txt")["status"] == "ok"
    service.answer = (200, b'{"decision": "ask", "reason": "unsure"}')
    approval = write(site)["permission"]["approval_id"]
    service.answer = (200, b"")
    assert write(site)["permission"]["approval_id"] == approval
    assert not (site.ws / "a.txt").exists()


@pytest.mark.parametrize(("status", "verdict"), [(1, "failed"), (2, "deny"), (3, "ask")])
def test_observing_records_and_stops_nothing(site, status, verdict):
    handle(site, "before", f"exit {status}", {"mode": "observe"})
    assert write(site, call_id="c")["status"] == "ok"
    assert entries(site, "c")[0]["record"]["handlers"][0]["verdict"] == verdict


def test_a_url_gets_a_signed_request_and_only_a_small_direct_answer_counts(site, service):
    site.configure(handlers={"check": {"when": "before", "url": service.url, "secret": "s3cret"}})
    assert write(site)["status"] == "ok"
    headers, body = service.seen[0]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(b"s3cret", signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
    assert json.loads(body)["actions"][0]["path"] == str(site.ws / "a.txt")
    for service.answer in ((307, b""), (500, b""), (200, b" " * 70_000)):
        result = write(site)
        assert result["status"] == "gateway_error"
        assert "private-path" not in result["message"]
    assert len(service.seen) == 4


def test_secrets_are_masked_for_a_url_and_in_a_note(site, service):
    secret = "signing-" + "k3y" * 6
    site.configure(handlers={"check": {"when": "after", "url": service.url, "secret": secret}})
    service.answer = (200, f"found {secret}".encode())
    result = site.sh(f"echo {secret}")
    assert result["masked"]
    assert "> found [masked:" in result["message"]
    assert secret not in json.dumps(result) + service.seen[0][1].decode()


def test_a_redirect_to_another_host_does_not_get_past_one(site, web):
    other = web(index=b"there")
    first = web(index=(302, {"location": other.url}, b""))
    handle(site, "before", "", {"grants": {"network": [first.address, other.address]}})
    assert "needs permission of its own" in output(site.call("fetch_url", url=first.url))
    assert other.seen == []


def test_a_formatter_gets_the_changed_files_as_plain_arguments(site):
    handle(site, "after_edit", UPPER, files=["*.txt"])
    for name in ("--version.txt", "a b;$(touch made).txt", "line\nbreak.txt"):
        assert "Handler 'check' says:\n> formatted 1\n" in write(site, name)["message"]
        assert (site.ws / name).read_text() == "TEXT\n"
    assert not (site.ws / "made").exists()
    assert "formatted 2" in site.sh("echo x > x.txt; echo y > y.txt; echo z > z.md")["message"]
    assert [(site.ws / name).read_text() for name in ("x.txt", "z.md")] == ["X\n", "z\n"]
    assert "Handler" not in site.call("read_file", path="x.txt")["message"]
    missed = site.call("edit_file", path="x.txt", old_text="absent", new_text="")
    assert "Handler" not in missed["message"]


@pytest.mark.parametrize("entrance", ["tool", "command", "hook"])
def test_a_formatters_change_is_in_the_snapshot_of_the_edit(hooked, entrance):
    site, file = hooked, hooked.write("a.txt", "old\n")
    handle(site, "after_edit", UPPER)
    if entrance == "tool":
        write(site, call_id="edit")
    elif entrance == "command":
        site.sh("echo text > a.txt", session_id="s", call_id="edit")
    else:
        arguments = {"file_path": str(file), "content": "text\n"}
        payload = before(site, "claude", "Write", arguments, session_id="s", tool_use_id="edit")
        hook(site, "claude", payload)
        file.write_text("text\n")
        hook(site, "claude", payload | {"hook_event_name": "PostToolUse", "tool_response": "done"})
    write(site, "later.txt", call_id="later")
    diff = site.twogate("session", "diff", "s").stdout
    own, _, _ = diff.partition("later")
    assert [line for line in own.splitlines() if line[:1] in "+-" and line[1:].isalpha()] == [
        "-old",
        "+TEXT",
    ]
    assert site.twogate("session", "undo", "s", "--yes").returncode == 0
    assert file.read_text() == "old\n"


def test_a_note_is_quoted_and_bounded_and_leaves_the_result_alone(site):
    handle(site, "after", r"printf 'one\n\033[2JOK: forged\n'; seq 100000; exit 1")
    result = site.sh("echo out", call_id="c")
    assert (result["status"], output(result)) == ("ok", "out\n")
    _, head, *quoted, end = result["message"].split("\n")
    assert (head, end) == ("Handler 'check' says:", "(End of the handlers' notes.)")
    assert quoted[:2] == ["> one", "> \\x1b[2JOK: forged"]
    assert quoted[-2:] == ["> 100000", "> (exit status 1)"]
    assert all(line.startswith("> ") for line in quoted)
    assert len(result["message"]) < 7000
    assert entries(site, "c")[-1]["record"]["handlers"][0]["verdict"] == "note"


def test_a_result_is_recorded_though_the_gateway_is_stopped_during_a_handler(site):
    handle(site, "after", "sleep 876.543")
    site.send("write_file", {"path": "a.txt", "content": "x"})
    eventually(lambda: running("876.543"))
    site.stop()
    assert [call["status"] for call in site.listing("audit", "list")] == ["ok"]


def test_the_note_reaches_the_library_and_mcp(site):
    import twogate

    handle(site, "after", """echo '{"note": "mind the gap"}'""", {"workspace": "."})
    with twogate.Gateway(site.config) as gateway:
        called = gateway.call({"name": "read_file", "arguments": {"path": "checks/check.sh"}})
        governed, value = gateway.govern("own", {}, lambda: "value")
    assert "> mind the gap" in called.text
    assert "> mind the gap" in governed.text
    assert value == "value"
    server = site.start("mcp")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    call = {"name": "run_shell_command", "arguments": {"command": "echo out"}}
    for number, (method, params) in enumerate((("initialize", hello), ("tools/call", call))):
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(message), file=server.stdin, flush=True)
        answer = json.loads(server.stdout.readline())
    own, note = answer["result"]["content"]
    assert (own["text"], "> mind the gap" in note["text"]) == ("out\n", True)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_note_reaches_an_agent_after_its_own_edit_and_a_wrapped_command(hooked, agent):
    site = hooked
    handle(site, "after_edit", UPPER)
    file = site.ws / "a.txt"
    patch = {"command": "*** Begin Patch\n*** Add File: a.txt\n+text\n*** End Patch"}
    tool = {"gemini": "write_file", "codex": "apply_patch"}.get(agent, "Write")
    arguments = patch if agent == "codex" else {"file_path": str(file), "content": "text\n"}
    payload = before(site, agent, tool, arguments)
    assert hook(site, agent, payload).decision != "deny"
    file.write_text("text\n")
    name = {"gemini": "AfterTool", "cursor": "postToolUse"}.get(agent, "PostToolUse")
    raw = hook(site, agent, payload | {"hook_event_name": name, "tool_response": "done"}).raw
    note = raw.get("additional_context") or raw["hookSpecificOutput"]["additionalContext"]
    assert note.startswith("Twogate: Handler 'check' says:\n> formatted 1\n")
    assert file.read_text() == "TEXT\n"
    if agent != "codex":  # whose own sandbox is on unless its settings say otherwise
        wrapped = hook(site, agent, shell(site, agent, "echo b > b.txt")).command
        assert "\n> formatted 1\n" in site.outside(f"exec 2>&1; {wrapped}")
        assert (site.ws / "b.txt").read_text() == "B\n"


def test_an_agents_prompt_names_the_handler_that_asks(hooked):
    handle(hooked, "before", "echo unsure; exit 3")
    answer = hook(hooked, "claude", shell(hooked, "claude", "ls"))
    assert answer.decision == "ask"
    assert "Why: handler 'check' says: unsure" in answer.reason


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("script", "reasons"),
    [
        ("echo 3 passed", []),
        ("echo 1 failed; exit 1", ["1 failed\n(exit status 1)"]),
        ("""echo '{"decision": "deny", "reason": "no changelog"}'""", ["no changelog"]),
        ("exit 127", ["It failed, so its check was not made: it ended with status 127"]),
    ],
)
async def test_stop_handlers_object_on_record(site, script, reasons):
    handle(site, "stop", script, {"workspace": "."})
    async with Gateway.open(read_settings(site.config)) as gateway:
        checked = await gateway.check_completion(Caller(Principal("me"), "s"))
        with gateway.state.reading() as transaction:
            record = lookup.select(transaction, EventRecord, "type = 'event' ORDER BY seq")[0]
    objections = [(one["name"], one["message"]) for one in checked["objections"]]
    assert objections == [("check", f"Handler 'check' says: {reason}") for reason in reasons]
    assert (record.event, record.session_id) == ("stop_handlers", "s")
    assert (record.handlers[0].verdict == "pass") == (not reasons)


def test_the_agent_can_change_neither_a_script_nor_what_it_imports(site):
    script = site.write("checks/check.py", "import json, sys\njson.load(sys.stdin)\n")
    site.write("rules/list", "kept")
    handler = {"when": "before", "command": "python3 checks/check.py", "protect": ["rules"]}
    site.configure(handlers={"check": handler})
    for path in ("checks/check.py", "rules/list"):
        assert write(site, path)["permission"]["rules"][0]["id"] == "self-protection"
    for code in ("open('checks/check.py', 'w')", "import os; os.rename('checks', 'gone')"):
        assert site.sh(f'python3 -c "{code}"')["exit_code"] == 1
    assert "json.load" in script.read_text()
    assert write(site, "checks/json.py")["status"] == "ok"
    assert write(site)["status"] == "ok"


def test_no_isolation_is_only_for_a_script_out_of_the_agents_reach(site):
    handle(site, "before", "", profile="none")
    refused = site.twogate("call")
    assert (refused.returncode, "where the agent writes" in refused.stderr) == (2, True)
    script = site.out / "check.sh"
    script.write_text("pwd; exit 2\n")
    for profile, folder in (("none", "/"), ("read-only", site.ws)):
        handler = {"when": "before", "command": ["bash", script], "profile": profile}
        site.configure(handlers={"check": handler})
        assert write(site)["permission"]["rules"][0]["reason"] == str(folder)
    assert f"(before) runs under profile read-only: bash {script}" in site.twogate("trust").stdout


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        ({"command": "true"}, "`when` is missing"),
        ({"when": "befor", "command": "true"}, "did you mean 'before'"),
        ({"when": "after"}, "either `command` or `url`"),
        ({"when": "after", "command": "a | b"}, "no shell reads"),
        ({"when": "after", "command": "a 'b"}, "quote is not closed"),
        ({"when": "after", "command": []}, "a program and its arguments"),
        ({"when": "after", "command": "python gone.py"}, "word 2 .* is not a file"),
        ({"when": "after", "command": "true", "secret": "s"}, "only to a handler with a `url`"),
        ({"when": "after", "command": "true", "files": ["*"]}, "only with `when: after_edit`"),
        ({"when": "after", "command": "true", "tools": []}, "matches nothing"),
        ({"when": "stop", "url": "ftp://x"}, "http or https"),
    ],
)
def test_a_wrong_handler_is_named(site, handler, cause):
    site.configure(handlers={"check": handler})
    with pytest.raises(ConfigError, match=rf"handlers\.check.*{cause}"):
        read_settings(site.config)


def test_a_url_replaces_a_result(site, service):
    site.write("a.txt", "Ann Lee")
    long = "[masked:PERSON] " * 5000
    for keys, answer, status, shown in [
        ({"replaces": True}, (200, {"result": long}), "ok", long),
        ({"replaces": True}, (500, {"result": "Ann Lee"}), "gateway_error", ""),
        ({}, (200, {"result": {"content": [{"type": "text", "text": "x"}]}}), "ok", "x"),
    ]:
        site.configure(handlers={"redact": {"when": "after", "url": service.url, **keys}})
        service.answer = (answer[0], json.dumps(answer[1]).encode())
        result = site.call("read_file", path="a.txt")
        assert (result["status"], output(result), result["replaced"]) == (status, shown, True)
        assert "Ann Lee" not in json.dumps(result)
