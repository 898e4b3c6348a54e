"""Personal data stays out of the log and of results, and work goes on as if it were there."""

import contextlib
import json
import re
import subprocess
import sys
from dataclasses import replace

import jsonschema
import pytest

import twogate
from support.harness import ROOT, needs, output
from support.hooks import Answer, before, gateway_pids, hook, shell
from twogate.config.load import read_settings
from twogate.config.settings import PERSONAL_DATA
from twogate.entrances.hooks.service import HookService
from twogate.errors import ConfigError, ForbiddenError
from twogate.masking.personal import KINDS
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.state.approvals import Reviewer

pytestmark = needs("bwrap")

CARD, OTHER, EMAIL = "4111111111111111", "5555555555554444", "ann@example.com"
RAW = re.compile(r"4111 ?1111|5555[\W]{0,3}5555|ann@example|Ann Lee")
SERVER = [str(ROOT / "tests/support/servers/customers.py")]
CUSTOMERS = {"c": {"command": sys.executable, "args": SERVER, "profile": "none"}}
BOTH = {"results": ["card", "email"], "log": ["card", "email"]}
REDACT = {"when": "after", "replaces": True, "command": str(ROOT / "examples/redact/redact.py")}


def logged(site):
    """What the log's files hold that they should not."""
    site.stop()
    files = b"".join(path.read_bytes() for path in site.state.glob("log.sqlite*"))
    return set(RAW.findall(files.decode("latin-1")))


def test_the_config(site):
    assert set(PERSONAL_DATA) == KINDS
    site.configure(mask={"results": ["email"]})
    mask = read_settings(site.config).mask
    assert (mask.results, mask.log) == ({"email"}, {"card"})
    for wrong, cause in [
        ({"mask": {"log": ["cards"]}}, "did you mean 'card'"),
        ({"mask": {"log": None}}, "log"),
        ({"handlers": {"h": REDACT | {"when": "before"}}}, "only with `when: after`"),
    ]:
        site.configure(**wrong)
        with pytest.raises(ConfigError, match=cause):
            read_settings(site.config)


def test_by_default_only_the_log_is_masked_and_a_repeat_gets_the_first_result(site):
    site.policy(f'package twogate.t\n\nallow if not contains(input.args.path, "{OTHER}")\n')
    text, named = f"{CARD}\n" + "more\n" * 3000, {"call_id": "r", "session_id": "s"}
    assert site.call("write_file", path=f"{CARD}.txt", content=text)["status"] == "ok"
    assert site.call("read_file", path=f"{OTHER}.txt")["status"] == "approval_pending"
    first = site.call("read_file", named, path=f"{CARD}.txt")
    assert (output(first), "masked" in first) == (text, False)
    site.write(f"{CARD}.txt", "changed")
    assert site.call("read_file", named, path=f"{CARD}.txt") == first
    assert site.sh("echo 5555 5555 5555 4444")["status"] == "approval_pending"
    assert site.call(CARD)["status"] == "invalid_input"
    assert logged(site) == set()
    assert site.twogate("audit", "verify").returncode == 0
    replayed = site.twogate("policy", "replay").stdout
    assert "Not checkable: 4 decisions, as a secret or personal data" in replayed


@pytest.mark.anyio
async def test_a_repeat_says_so_if_only_the_masked_result_was_kept(site):
    site.write("a", CARD)
    call = ToolCall(
        Caller(Principal("ann"), "s"), "made-up", "read_file", {"path": str(site.ws / "a")}
    )
    async with Gateway.open(replace(read_settings(site.config), workspace=site.ws)) as gateway:
        first, again = await gateway.call(replace(call, has_new_id=True)), await gateway.call(call)
    assert [each.content[0]["text"] for each in (first, again)] == [CARD, "[masked:card]"]
    assert (again.masked, "Personal data was masked" in again.message) == (True, True)


@pytest.mark.anyio
async def test_a_principal_with_an_email_address_still_cannot_approve_their_own_call(site):
    site.configure(mask={"log": ["email"]}, approvals={"wait": "0s"})
    site.policy('package twogate.t\n\nask contains {"reason": "r", "self_approval": false}\n')
    name = "josé <jo@example.com>"
    call = ToolCall(Caller(Principal(name), "s"), "c", "read_file", {"path": EMAIL})
    async with Gateway.open(read_settings(site.config)) as gateway:
        approval = (await gateway.call(call)).permission.approval_id
        with pytest.raises(ForbiddenError, match="who made the call"):
            await gateway.approvals.answer(approval, True, Reviewer(name, "os", "cli"), None)
    assert logged(site) == set()


def test_rules_remember_the_real_arguments_and_context(site):
    site.configure(session={"remember": ["write_file"]})
    site.policy(
        f'package twogate.t\n\nallow if input.context.card == "{CARD}"\n\n'
        'deny contains "twice" if {\n\tsome c in input.session.history\n'
        "\tc.args.content == input.args.content\n}\n"
    )
    besides = [{"session_id": "s", "context": {"card": CARD}}, *[{"session_id": "s"}] * 2]
    calls = zip(besides, (CARD, OTHER, CARD), strict=True)
    statuses = [site.call("write_file", b, path="a", content=card)["status"] for b, card in calls]
    assert (statuses, logged(site)) == (["ok", "ok", "permission_denied"], set())
    diff = site.twogate("session", "diff", "s").stdout
    assert (RAW.findall(diff), "-[masked:card]" in diff) == ([], True)


def test_an_approval_is_masked_and_bound_to_the_real_call(site):
    site.configure(mask={"log": ["card", "email"]})
    site.policy('package twogate.t\n\nask contains sprintf("it writes %s", [input.args.content])\n')
    file = site.write("a", f"{EMAIL}\n")
    approval = site.call("write_file", path="a", content=CARD)["permission"]["approval_id"]
    shown = site.twogate("approvals", "list").stdout
    assert (RAW.findall(shown), "--unmasked" in shown) == ([], True)
    [real] = site.listing("approvals", "list", "--unmasked")
    assert (real["arguments"]["content"], f"-{EMAIL}" in real["diff"]) == (CARD, True)
    site.twogate("approvals", "approve", approval, "--reason", f"{EMAIL} asked for it")
    assert site.call("write_file", path="a", content=OTHER)["status"] == "approval_pending"
    assert site.call("write_file", path="a", content=CARD)["status"] == "ok"
    assert (file.read_text(), logged(site)) == (CARD, set())


def test_a_mask_is_not_written_over_the_real_value(site):
    tools = ["read_file", "write_file", "edit_file"]
    site.configure(mask=BOTH, mcpServers=CUSTOMERS, builtin_tools=tools)
    file = site.write("a.csv", f"{EMAIL},open\n")
    read = site.call("read_file", path="a.csv")
    assert (output(read), read["masked"]) == ("[masked:email],open\n", True)
    for refused in (
        site.call("write_file", path="a.csv", content=output(read)),
        site.call("find", record={"mail": "[masked:email]"}),
        site.call("find", sql="update c set mail = '[masked:email]'"),
    ):
        assert (refused["status"], "is a mask" in refused["message"]) == ("invalid_input", True)
    assert site.call("find", note="wrote to [masked:email] today")["status"] == "ok"
    site.call("edit_file", path="a.csv", old_text="open", new_text="paid")
    assert file.read_text() == f"{EMAIL},paid\n"


def all_that_a_client_hears(site):
    client = {"name": "test", "version": "1"}
    requests = [
        ("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        ("logging/setLevel", {"level": "debug"}),
        ("tools/list", {}),
        ("tools/call", {"name": "find", "arguments": {}, "_meta": {"progressToken": "p"}}),
        ("tools/call", {"name": "fail", "arguments": {}}),
        ("resources/read", {"uri": "x://a"}),
        ("prompts/get", {"name": "p"}),
        ("resources/list", {}),
    ]
    process, heard = site.start("mcp"), []
    for number, (method, params) in enumerate(requests):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)
        while not heard or heard[-1].get("id") != number:
            heard.append(json.loads(process.stdout.readline()))
    process.communicate()
    return {each.get("id", each.get("method")): each for each in heard}


def test_all_that_a_server_sends(site):
    site.configure(mask=BOTH, mcpServers=CUSTOMERS)
    told = all_that_a_client_hears(site)
    assert {*RAW.findall(json.dumps(told)), *logged(site)} == {"Ann Lee"}
    for key in (*range(3, 8), "notifications/progress", "notifications/message"):
        assert "[masked:email]" in json.dumps(told[key]), key
    record = told[3]["result"]["structuredContent"]
    assert (record["pay"], record["n"]) == ("[masked:card]", 2)
    jsonschema.validate(record, told[2]["result"]["tools"][0]["outputSchema"])


def test_the_example_replaces_all_that_a_server_sends(site):
    example = read_settings(ROOT / "examples/redact/twogate.yaml")
    assert example.handlers[0].replaces
    site.configure(mask=BOTH, mcpServers=CUSTOMERS, handlers={"redact": REDACT})
    told = all_that_a_client_hears(site)
    assert {*RAW.findall(json.dumps(told)), *logged(site)} == set()
    for key in range(3, 7):
        assert "[masked:PERSON], [masked:email]" in json.dumps(told[key]), key
    assert told[3]["result"]["structuredContent"]["name"] == "[masked:PERSON]"
    assert told[5]["result"]["contents"][0]["uri"] == "x://a"
    assert told["notifications/progress"]["params"] == {"progressToken": "p", "progress": 1}
    assert "outputSchema" not in told[2]["result"]["tools"][0]


FAULTS = """case $(cat) in
*FAILS*) echo Ann Lee; echo Ann Lee >&2; exit 1;;
*MISSING*) echo Ann Lee >&2; exit 127;;
*STRAY*) echo Ann Lee;;
*ODD*) echo '{"result": {"content": ["Ann Lee"]}}';;
*QUIET*) ;;
*) echo '{"result": "[masked:PERSON]", "note": "1 name"}';;
esac
"""


def test_a_replacing_handler_fails_closed(site):
    site.write("h.sh", FAULTS)
    quotes = {"when": "after", "command": ["grep", "-o", "Ann Le."]}
    site.configure(handlers={"quotes": quotes, "h": REDACT | {"command": "bash h.sh"}})
    causes = {"FAILS": "status 1)", "MISSING": "127", "STRAY": "neither empty", "ODD": "blocks"}
    for name, cause in causes.items():
        site.write("a", f"{name} Ann Lee")
        result = site.call("read_file", path="a")
        assert (result["status"], result["ran"], result["content"]) == ("gateway_error", True, [])
        assert (cause in result["message"], RAW.findall(json.dumps(result))) == (True, [])
    site.write("a", "QUIET")
    assert output(site.call("read_file", path="a")) == "QUIET"
    file = site.write("a", "Ann Lee")
    result = site.call("read_file", path="a")
    assert (output(result), result["replaced"]) == ("[masked:PERSON]", True)
    assert "> 1 name" in result["message"]
    assert site.call("write_file", path="a", content=output(result))["status"] == "invalid_input"
    assert (file.read_text(), logged(site)) == ("Ann Lee", set())


def test_a_governed_function(site):
    site.configure(handlers={"redact": REDACT})
    with twogate.Gateway(site.config) as gateway:

        @gateway.tool
        def find(fails: bool = False) -> dict:
            if fails:
                raise ValueError("no Ms Ann Lee")
            return {"name": "Ms Ann Lee", "more": "x " * 50_000}

        assert find() == {"name": "[masked:PERSON]", "more": "x " * 50_000}
        with pytest.raises(twogate.RefusedError) as refusal:
            find(fails=True)
    assert "no [masked:PERSON]" in refusal.value.result.text
    assert logged(site) == set()


@pytest.fixture
async def after(site, monkeypatch):
    monkeypatch.chdir(site.ws)
    async with contextlib.aclosing(HookService(str(site.config), str(site.ws), "s")) as service:

        async def ask(agent, payload):
            said, _ = await service.answer(agent, json.dumps(payload).encode(), site.env, 50)
            return Answer(agent, said)

        async def after(agent, tool, arguments, response, meanwhile=lambda: None):
            if (said := await ask(agent, sent := before(site, agent, tool, arguments))).reason:
                return said.reason
            meanwhile()
            name = "AfterTool" if agent == "gemini" else "PostToolUse"
            return (
                await ask(agent, sent | {"hook_event_name": name, "tool_response": response})
            ).raw

        yield after


@pytest.mark.anyio
async def test_an_agents_own_tools(site, after):
    def file(content, path="a"):
        return {"type": "text", "file": {"filePath": path, "content": content, "numLines": 2}}

    site.configure(mask=BOTH, handlers={"redact": REDACT})
    text, shown = f"to\nMs Ann Lee, {EMAIL}", "to\n[masked:PERSON], [masked:email]"
    said = await after("claude", "Read", {"file_path": "a"}, file(text))
    assert said["hookSpecificOutput"]["updatedToolOutput"] == file(shown)
    said = await after("gemini", "read_file", {"file_path": "a"}, {"llmContent": text})
    assert said["reason"].endswith(shown)
    response = {"content": [], "structuredContent": {"name": "Ms Ann Lee", "pay": int(CARD)}}
    said = await after("codex", "mcp__crm__find", {}, response)
    assert '{"name": "[masked:PERSON]", "pay": "[masked:card]"}' in said["reason"]
    assert "cannot replace it" in await after("cursor", "Read", {"file_path": "a"}, text)
    said = await after("claude", "Read", {"file_path": "a"}, file(text), lambda: site.policy("no"))
    withheld = said["hookSpecificOutput"]["updatedToolOutput"]
    assert withheld == file(withheld["file"]["content"], "")
    assert ("withheld" in withheld["file"]["content"], logged(site)) == (True, set())


def test_a_wrapped_command(site):
    def run():
        command = f"echo {CARD} > paid; cat names; printf ann@exa; sleep .05; echo mple.com; exit 3"
        wrapped = hook(site, "gemini", shell(site, "gemini", command)).command
        argv = ["bash", "-c", wrapped]
        done = subprocess.run(argv, cwd=site.ws, env=site.env, capture_output=True, text=True)
        assert (done.returncode, (site.ws / "paid").read_text()) == (3, f"{CARD}\n")
        told = {"hook_event_name": "AfterTool", "tool_response": {"llmContent": done.stdout}}
        assert hook(site, "gemini", shell(site, "gemini", wrapped, **told)).raw == {}
        return done.stdout

    site.write("names", "Dr Who\n")
    try:
        site.configure(mask=BOTH)
        assert run() == "Dr Who\n[masked:email]\n"
        site.configure(mask=BOTH, handlers={"redact": REDACT})
        assert run() == "[masked:PERSON]\n[masked:email]\n"
    finally:
        for pid in gateway_pids(site):
            subprocess.run(["kill", str(pid)])
    assert logged(site) == set()
