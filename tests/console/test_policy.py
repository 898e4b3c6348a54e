import os
import re
import socket
import subprocess

from playwright.sync_api import expect

from support.harness import eventually, needs

RULES = """package twogate.team

allow contains "files are free" if input.tool.name == "write_file"

deny contains {"id": "frozen", "reason": "It is frozen."} if input.args.path == "frozen"

ask contains {"id": "<i>ops</i>", "reason": "<img src=x>\u202e", "profile": "build"} if {
	"ops" in input.principal.groups
}

deny contains {"id": input.args.path, "reason": "Computed."} if input.args.path == "other"
"""
HOSTILE = "</textarea><script>alert(1)</script>\u202e\x1b"


def write(console, path):
    call = {"name": "write_file", "arguments": {"path": path, "content": "x"}}
    return console.post("agent", "/v1/calls", call)


def explain(page, **fields):
    page.evaluate("document.querySelectorAll('#try details').forEach(d => d.open = true)")
    for name in ("command", "tool", "arguments", "principal", "groups"):
        page.locator(f"[name={name}]").fill(fields.get(name, ""))
    with page.expect_navigation():
        page.get_by_role("button", name="Explain").click()
    for name, value in fields.items():
        assert page.locator(f"[name={name}]").input_value() == value
    return " ".join(page.locator("#explanation, #try [role=alert]").inner_text().split())


def row(page, name):
    return page.locator("#rules tr").filter(has=page.get_by_text(name, exact=True))


def test_the_page_shows_what_is_in_force(console, site):
    site.policy(RULES)
    build = {"read": ["/opt/<b>sdk"], "network": ["example.org:443"], "limits": {"time": "2m"}}
    server = {"command": "true", "args": ["arg-value"], "env": {"A": "env-value"}}
    site.configure(
        profile="none",
        profiles={"build": build},
        builtin_tools=["write_file"],
        mcpServers={"orders": server | {"profile": "build"}},
        policy={"packs": ["coding"], "paths": ["policies"], "disable": ["force-push"]},
    )
    for path in ("a", "frozen", "frozen", "other"):
        write(console, path)
    page = console.open("auditor", "/console/policy")
    digest = site.listing("audit", "list")[0]["policy"]
    facts = page.locator("#in-force dd").all_inner_texts()
    assert facts[:2] + facts[3:] == ["Enforce", "Embedded", "coding", digest]
    for name, text in {
        "frozen": r"Deny.*It is frozen.*policies/test.rego:5\s+2",
        "team": r"Allow.*test.rego:3\s+1",
        "<i>ops</i>": r"Ask.*<img src=x>U\+202E.*Never",
        "force-push": r"Disabled.*denials.rego",
        "Computed id": "Not known",
        "other": r"other\s*1",
    }.items():
        expect(row(page, name)).to_contain_text(re.compile(text, re.DOTALL))
    link = row(page, "frozen").get_by_role("link", name="2 calls")
    assert link.get_attribute("href") == "/console/audit?rule=frozen"
    page.get_by_role("link", name="policies/test.rego:5").click()
    assert page.locator(".chosen").inner_text() == RULES.splitlines()[4]
    profiles = page.locator("#profiles").inner_text()
    for text in ("/opt/<b>sdk", "example.org:443", "2 min a call", "No isolation", "write_file"):
        assert text in profiles
    assert "the server orders, calls approved under <i>ops</i>" in profiles
    assert not re.search("arg-value|env-value", page.content())
    assert console.faults(page) == []

    site.write("policies/test.rego", "package twogate.team\n\nallow if {{{\n")
    eventually(lambda: page.reload() and page.locator("#refused").count())
    assert "test.rego" in page.locator("#refused").inner_text()
    assert digest in page.content()
    assert "{{{" not in page.locator("#files").text_content()
    told = explain(page, tool="write_file", arguments='{"path": "frozen", "content": ""}')
    assert "frozen says deny: It is frozen. policies/test.rego:5" in told

    site.write("policies/test.rego", 'package twogate.later\n\nask contains "always"\n')
    eventually(lambda: page.goto("/console/policy") and row(page, "later").count())
    assert digest not in page.content()
    assert not page.locator("#refused").count()


def test_trying_a_call_explains_it_and_does_nothing(console, site):
    site.policy(RULES)
    site.configure(
        profile="none",
        profiles={"build": {}},
        mode="observe",
        policy={"packs": ["coding"], "paths": ["policies"]},
    )
    page = console.open("approver", "/console/policy")
    assert "no rule stops a call" in page.locator("main").inner_text()
    before = site.twogate("audit", "export", "--format", "jsonl").stdout

    told = explain(page, command="\nls\ntouch made && cat .env")
    assert told.startswith("✕ Deny by read-secret")
    assert "would run all the same" in told
    assert "exec ls ✓ Allow" in told
    assert "No rule matched" in told
    assert "denials.rego:8" in told
    assert console.faults(page) == []
    call = {"tool": "write_file", "arguments": '{"path": "made", "content": "x"}'}
    assert explain(page, **call).startswith("✓ Allow by team For an-approver")
    told = explain(page, **call, principal=HOSTILE[:-1], groups="dev, ops")
    assert told.startswith("? Ask by <i>ops</i> For </textarea><script>alert(1)</script>U+202E")
    assert "team says allow (overruled)" in told
    explain(page, command=f"echo '{HOSTILE}{'x' * 100_000}'")
    assert console.faults(page) == []
    for fields, cause in (
        ({}, "Give a shell command"),
        ({**call, "command": "ls"}, "not both"),
        ({"tool": "write_file", "arguments": "{" + HOSTILE}, "not valid JSON"),
        ({"tool": "write_file", "arguments": "[]"}, "must be a JSON object"),
        ({"tool": "write_file", "arguments": '{"path": 1}'}, "content"),
        ({"tool": "write_fil"}, "write_file"),
    ):
        told = explain(page, **fields)
        assert told.startswith("No decision.")
        assert cause in told
    assert not os.path.exists(site.ws / "made")
    assert "signed_in" in before
    assert site.twogate("audit", "export", "--format", "jsonl").stdout == before

    write(console, "a")
    page.goto("/console/policy")
    assert row(page, "team").locator(".number").inner_text() == "1"
    assert not page.locator("a[href*=audit]").count()


@needs("opa")
def test_a_central_bundle_is_shown_once_it_has_answered(console, site):
    site.policy(RULES)
    bundle = str(site.out / "bundle.tar.gz")
    assert site.twogate("policy", "bundle", "-o", bundle).returncode == 0
    site.policy('package twogate.local\n\nask contains "only on this machine"\n')
    call = {"tool": "read_file", "arguments": '{"path": "frozen"}'}
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        opa = {"url": f"http://{address}", "push": False, "token": "opa-token-value"}
        site.configure(policy={"packs": [], "paths": ["policies"], "opa": opa})
        page = console.open("approver", "/console/policy")
        assert "The rules are not known" in page.locator("main").inner_text()
        assert "would end as gateway_error" in explain(page, **call)
    argv = ["opa", "run", "-s", "--skip-version-check", "--addr", address, "--bundle", bundle]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: "It is frozen. paths/0/test.rego:5" in explain(page, **call))
        finally:
            server.terminate()
    assert row(page, "frozen").count() == 1
    assert not re.search("only on this machine|opa-token-value", page.content())
