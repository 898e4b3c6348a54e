"""No secret reaches the model, an approver, a webhook, standard error or the state folder."""

import base64
import contextlib
import http.server
import json
import subprocess
import sys
import threading

import pytest

from support.fake_secrets import GITHUB, KEY, KEY_LINES, PLAIN, stored
from support.harness import ALLOW_ALL, ROOT, eventually, output
from support.hooks import Answer, before
from twogate.entrances.hooks.service import HookService

MASK = "[masked:github-token]"
SETTINGS = f"token = '{GITHUB}'\ndebug = False\n"
LEAKY = {
    "command": sys.executable,
    "args": [str(ROOT / "tests/support/servers/leaky.py")],
    "env": {"ORDERS": "${ORDERS}"},
    "profile": "none",
}


def records(site, call_id):
    [story] = site.listing("audit", "show", call_id)
    return [each["record"] for each in story["records"]]


def test_policy_and_tool_see_the_secret_and_nobody_else(site):
    site.policy(f'package twogate.t\n\nallow if contains(input.args.content, "{GITHUB}")\n')
    result = site.call("write_file", {"call_id": "w"}, path="a.py", content=SETTINGS)
    assert (result["status"], (site.ws / "a.py").read_text()) == ("ok", SETTINGS)
    assert "masked" not in result
    other = SETTINGS.replace(GITHUB, GITHUB[:-1] + "0")
    again = site.call("write_file", {"call_id": "w"}, path="a.py", content=other)
    assert again["status"] == "invalid_input"
    site.policy(ALLOW_ALL)
    for _ in range(2):  # the second comes from the log
        result = site.call("read_file", {"call_id": "r", "session_id": "s"}, path="a.py")
        assert (output(result), result["masked"]) == (SETTINGS.replace(GITHUB, MASK), True)
        assert result["message"].count("Secrets were masked") == 1
    assert [each.get("masked") for each in records(site, "r")] == [None, True]
    assert GITHUB[:-1].encode() not in stored(site)
    assert site.twogate("audit", "verify").returncode == 0


def test_a_variable_that_a_profile_lets_in(site):
    site.env |= {"DEPLOY": PLAIN, "STAGE": "production"}
    site.configure({"env": ["DEPLOY", "STAGE"]})
    shown = output(site.sh("echo $DEPLOY $STAGE; printf $DEPLOY | base64"))
    assert shown == "[masked:DEPLOY] production\n[masked:DEPLOY]\n"
    assert PLAIN.encode() not in stored(site)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_output_limit_leaves_no_half(site, encoding):
    site.configure(limits={"output": 400})
    start = "." * (180 if encoding == "utf-8" else 80)
    site.write("a.txt", f"{start}{GITHUB}{'.' * 900}\n{KEY}\n".encode(encoding))
    site.write("b.txt", f"{'. ' * 140}{GITHUB}\n")
    results = [site.call("read_file", path="a.txt"), site.sh(f"iconv -f {encoding} a.txt")]
    assert all("were cut here" in output(each) for each in results)
    results.append(site.call("search_codebase", pattern="gh", path="b.txt"))
    for shown in map(output, results):
        assert ". . ." in shown or "....." in shown
        assert not any(piece[-8:] in shown for piece in (GITHUB[:12], *KEY_LINES))


def test_all_that_a_server_sends(site):
    site.env["ORDERS"] = PLAIN
    site.configure(mcpServers={"orders": LEAKY})
    client = {"name": "test", "version": "1"}
    requests = [
        ("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        ("logging/setLevel", {"level": "debug"}),
        ("tools/list", {}),
        ("tools/call", {"name": "leak", "arguments": {}, "_meta": {"progressToken": "p"}}),
        ("resources/list", {}),
        ("resources/read", {"uri": "x://a"}),
        ("prompts/get", {"name": "p"}),
        ("tools/call", {"name": "crash", "arguments": {}}),
    ]
    process, heard = site.start("mcp", stderr=subprocess.PIPE), []
    for number, (method, params) in enumerate(requests):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)
        while not heard or heard[-1].get("id") != number:
            heard.append(json.loads(process.stdout.readline()))
    rest, errors = process.communicate()
    assert PLAIN not in json.dumps(heard) + rest + errors
    assert PLAIN.encode() not in stored(site)
    assert {each["status"] for each in site.listing("tools", "list")} == {"pinned"}
    told = {each.get("id", each.get("method")): each for each in heard}
    for key in (*range(2, 7), "notifications/progress", "notifications/message"):
        assert "[masked:ORDERS]" in json.dumps(told[key]), key
    result = told[3]["result"]
    assert result["structuredContent"]["[masked:ORDERS]"] == [{"deep": "[masked:ORDERS]"}]
    assert base64.b64decode(result["content"][2]["resource"]["blob"]) == b"token=[masked:ORDERS];"
    assert result["_meta"]["twogate/result"]["masked"] is True
    assert "Secrets were masked" in result["content"][-1]["text"]


def test_a_server_that_fails_to_start(site):
    site.env["ORDERS"] = PLAIN
    args = ["-c", "import os, sys; sys.exit('bad token ' + os.environ['ORDERS'])"]
    site.configure(mcpServers={"orders": LEAKY | {"args": args}})
    done = site.twogate("call", stdin='{"name": "leak", "arguments": {}}\n')
    assert "bad token [masked:ORDERS]" in done.stderr
    assert PLAIN.encode() not in (done.stdout + done.stderr).encode() + stored(site)


def test_an_approval_shows_a_mask_and_is_bound_to_the_secret(site):
    posts = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200)
            self.end_headers()

    site.policy('package twogate.t\n\nask contains sprintf("it writes %s", [input.args.content])\n')
    content = f"{GITHUB} {PLAIN}"
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        webhook = {"url": f"http://127.0.0.1:{server.server_port}/", "secret": PLAIN}
        site.configure(approvals={"wait": "0s", "webhook": webhook})
        pending = site.call("write_file", path="a", content=content)
        eventually(lambda: posts)
        server.shutdown()
    for shown in (json.dumps(pending), posts[0], json.dumps(site.listing("approvals", "list"))):
        assert f"{MASK} [masked:webhook-secret]" in shown
        assert (GITHUB in shown, PLAIN in shown) == (False, False)
    site.twogate("approvals", "approve", pending["permission"]["approval_id"])
    other = site.call("write_file", path="a", content=f"{GITHUB[:-1]}0 {PLAIN}")
    assert other["status"] == "approval_pending"
    assert site.call("write_file", path="a", content=content)["status"] == "ok"
    assert (site.ws / "a").read_text() == content
    assert not any(each.encode() in stored(site) for each in (GITHUB, PLAIN))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_mask_is_not_written_over_its_secret(site, encoding):
    file = site.write("a.py", SETTINGS.encode(encoding))
    read = output(site.call("read_file", path="a.py"))
    for refused in (
        site.call("write_file", path="a.py", content=read),
        site.call("edit_file", path="a.py", old_text=read, new_text=read + "#"),
        site.sh(f"cat > a.py <<'EOF'\n{read}EOF"),
        site.sh(f"cat > b.py <<'EOF'\n{read}EOF\nmv b.py a.py"),
        site.sh(f"python3 - <<'EOF'\nopen('a.py', 'w').write('''{read}''')\nEOF"),
    ):
        assert (refused["status"], refused["ran"]) == ("invalid_input", False)
        assert "leave the mask out" in refused["message"]
    assert file.read_text(encoding) == SETTINGS
    site.call("edit_file", path="a.py", old_text="False", new_text="True")
    assert file.read_text(encoding) == SETTINGS.replace("False", "True")


def test_nor_by_a_script_among_other_writes_or_by_a_later_copy(site):
    file, script = site.write("sub/a.py", SETTINGS), f"open('a.py', 'w').write('{MASK}')"
    assert site.call("write_file", path="new.py", content=f"token = '{MASK}'")["status"] == "ok"
    for command in (
        f'cd sub && python3 -c "{script}"',
        f'cd sub; mkdir d; python3 -c "{script}" > log',
        *("mv new.py sub/a.py", "cp new.py sub/a.py", "cat new.py > sub/a.py"),
    ):
        assert "is a mask" in site.sh(command)["message"], command
    for harmless in (f"echo 'sub/a.py has {MASK}' > notes", "cp new.py b.py", "mv sub/a.py c.py"):
        assert site.sh(harmless)["status"] == "ok", harmless
    assert (file.exists(), (site.ws / "c.py").read_text()) == (False, SETTINGS)


def test_lines_of_a_key_that_are_shown_without_its_header(site):
    name = "tests/fixtures/certificates_for_staging/server.txt"
    site.write(name, f"{KEY}\nport = 1\n")
    found = site.call("search_codebase", pattern="|".join(line[:9] for line in KEY_LINES[2:5]))
    assert output(found).count("[masked:private-key]") == 3
    site.policy("package twogate.t\n\nask := true\n")
    site.call("edit_file", path=name, old_text="port = 1", new_text="port = 2")
    assert "[masked:private-key]" in json.dumps(site.listing("approvals", "list"))
    site.stop()
    log = b"".join(path.read_bytes() for path in site.state.glob("log.sqlite*"))
    assert not [line for line in KEY_LINES if line.encode() in log]


def test_a_file_about_masks_stays_editable(site):
    for text in (f"It shows {MASK}.\n", f"It now shows {MASK}.\n{GITHUB}\n"):
        site.call("write_file", path="a.md", content=text)
        assert (site.ws / "a.md").read_text() == text
    line = f"It now shows {MASK}."
    site.call("edit_file", path="a.md", old_text=line, new_text=f"# Masks\n{line}")
    assert (site.ws / "a.md").read_text() == f"# Masks\n{text}"
    assert site.call("write_file", path="a.md", content=f"{line}\n{MASK}\n")["ran"] is False


def test_a_servers_mapped_write(site):
    site.env["ORDERS"] = PLAIN
    site.configure(mcpServers={"orders": LEAKY | {"arguments": {"leak": {"file": "write"}}}})
    file = site.write("a.py", SETTINGS)
    assert "is a mask" in site.call("leak", file=file, edits=[{"newText": MASK}])["message"]


@pytest.fixture
async def ask(site, monkeypatch):
    monkeypatch.chdir(site.ws)
    async with contextlib.aclosing(
        HookService(str(site.config), str(site.ws), "socket")
    ) as service:

        async def answer(agent, payload):
            said, _ = await service.answer(agent, json.dumps(payload).encode(), site.env, 50)
            return Answer(agent, said)

        yield answer


@pytest.mark.anyio
async def test_an_agents_own_edits(site, ask):
    site.write("a.py", SETTINGS)
    patch = f"*** Begin Patch\n*** Add File: a.py\n+token = '{MASK}'\n*** End Patch"
    for agent, tool, arguments in (
        ("claude", "Edit", {"file_path": "a.py", "old_string": "token", "new_string": MASK}),
        ("gemini", "write_file", {"file_path": "a.py", "content": MASK}),
        ("cursor", "Write", {"path": "a.py", "contents": MASK}),
        ("codex", "apply_patch", {"command": patch}),
    ):
        answer = await ask(agent, before(site, agent, tool, arguments))
        assert (answer.decision, "is a mask" in answer.reason) == ("deny", True)


@pytest.mark.anyio
async def test_an_agents_prompt_and_its_repeated_id(site, ask):
    site.policy("package twogate.t\n\nask := true\n")
    for token in (GITHUB, GITHUB[:-1] + "0"):
        payload = before(site, "claude", "mcp__x__y", {"token": token}, tool_use_id="same")
        answer = await ask("claude", payload)
        assert (answer.decision, token in answer.reason) == ("ask", False)
        await ask("claude", payload | {"hook_event_name": "PostToolUse", "tool_response": token})
    assert [each["status"] for each in site.listing("audit", "list")] == ["ok", "ok"]
    assert GITHUB[:-1].encode() not in stored(site)


@pytest.mark.anyio
async def test_claude_gets_a_note_and_a_result_of_the_same_shape(site, ask):
    payload = before(site, "claude", "Read", {"file_path": "a.py"})
    await ask("claude", payload)
    response = {"type": "text", "file": {"content": GITHUB, "numLines": 1}}
    after = payload | {"hook_event_name": "PostToolUse", "tool_response": response}
    said = (await ask("claude", after)).raw["hookSpecificOutput"]
    assert said["updatedToolOutput"] == {"type": "text", "file": {"content": MASK, "numLines": 1}}
    assert "Secrets were masked" in said["additionalContext"]


@pytest.mark.anyio
async def test_cursor_gets_no_secret_from_a_read_or_an_mcp_tool(site, ask):
    site.outside("git init -q; echo local/ > .gitignore")
    site.env["ORDERS_TOKEN"] = PLAIN
    for name, text, decision in [
        ("local/deep/a.py", SETTINGS, "deny"),
        ("../out/a.py", SETTINGS, "deny"),
        ("given.py", f"token = '{PLAIN}'", "deny"),
        ("local/plain.py", "debug = False\n", "allow"),
        ("tests/fixture.py", SETTINGS, "allow"),
    ]:
        site.write(name, text)
        said = await ask("cursor", before(site, "cursor", "Read", {"file_path": name}))
        assert (said.decision, "`cat`" in (said.reason or "")) == (decision, decision == "deny")
    await ask("cursor", payload := before(site, "cursor", "MCP:lookup", {}))
    result = json.dumps({"content": [{"type": "text", "text": GITHUB}]})
    said = await ask("cursor", payload | {"hook_event_name": "postToolUse", "tool_output": result})
    assert said.raw["updated_mcp_tool_output"] == {"content": [{"type": "text", "text": MASK}]}


@pytest.mark.anyio
async def test_a_result_is_masked_though_the_gateway_has_failed(site, ask):
    await ask("claude", payload := before(site, "claude", "Read", {"file_path": "a.py"}))
    site.policy("not Rego")
    said = await ask(
        "claude", payload | {"hook_event_name": "PostToolUse", "tool_response": GITHUB}
    )
    assert said.raw["hookSpecificOutput"]["updatedToolOutput"] == MASK


def test_a_secret_given_as_a_tools_name(site):
    assert site.call(GITHUB)["status"] == "invalid_input"
    assert [each["tool"] for each in site.listing("audit", "list")] == [MASK]
    assert GITHUB.encode() not in stored(site)
