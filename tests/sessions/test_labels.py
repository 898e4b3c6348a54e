"""How a session gains labels, and what the `untrusted-content` pack does with one."""

import json
import shutil

import pytest

from support.harness import ROOT, needs
from support.hooks import before, hook, shell

TELLS = """package twogate.test

allow := true

deny contains json.marshal(input.session.labels) if input.args.path == "labels"

deny contains "frozen" if endswith(input.args.path, "frozen")
"""
S = {"session_id": "s1"}
ORDERS = {"command": "python", "args": ["orders.py"], "profile": "none"}


@pytest.fixture
def site(site):
    site.policy(TELLS)
    shutil.copy(ROOT / "examples/orders/orders.py", site.ws)
    return site


def labels(site, session="s1"):
    told = site.call("read_file", {"session_id": session}, path="labels")
    return json.loads(told["permission"]["rules"][0]["reason"])


def with_pack(site, *others, **settings):
    policy = {"packs": [*others, "untrusted-content"], "paths": ["policies"]}
    site.configure(policy=policy, **settings)


def test_only_a_call_that_ran_labels_its_own_session_for_good(site):
    site.configure(profile="none", session={"labels": {"seen": ["read_*"]}})
    assert site.call("read_file", S, path="frozen")["status"] == "permission_denied"
    site.sh("true", **S)
    assert labels(site) == []
    assert site.call("read_file", S, path="absent")["status"] == "tool_error"
    site.stop()
    assert (labels(site), labels(site, "other")) == (["seen"], [])


def test_paths_count_as_far_as_the_actions_show(site):
    site.configure(profile="none", session={"labels": {"private": {"paths": ["./data/people"]}}})
    site.write("data/people/a.csv", "x")
    site.write("src/a.py", "x")
    site.outside("ln -s data/people/a.csv link")
    shows = ["cat data/people/a.csv", "cd data && wc people/*", "cat link", "grep -rn x ."]
    shows += ["find data -name '*.csv' -exec cat {} +", "ls data/people"]
    shows += ["python -m json.tool data/people/a.csv", "cd data && viewer --in=../link"]
    hides = ["ls", "cd data && ls | head", "grep -r x src", "cd . && grep x src/a.py"]
    hides += ["viewer src/a.py", "touch data/people/a.csv", "echo data/people/a.csv"]
    for command in (*shows, *hides):
        site.sh(command, session_id=command)
    assert [command for command in (*shows, *hides) if labels(site, command)] == shows
    site.call("search_codebase", S, pattern="x", path=".")
    assert labels(site) == ["private"]


def test_clients_that_name_no_host_match_any_host(site):
    sources = {"web": {"hosts": ["*"]}, "one": {"hosts": ["example.com"]}}
    site.configure(profile="none", session={"labels": sources})
    site.env["TWOGATE_HOOK_IDLE"] = "2"
    earns = {"gh issue view 1": ["web"], "git -C . pull": ["web"], "git status": []}
    for command in earns:  # which nobody runs
        hook(site, "claude", shell(site, "claude", command, session_id=command))
    assert {command: labels(site, command) for command in earns} == earns


def test_a_server_labels_by_its_name_or_its_tools(site):
    given = {"a": {"servers": ["sh*"]}, "b": ["lookup_order"], "c": ["my_look*"], "d": ["update_*"]}
    servers = {"shop": ORDERS | {"prefix": "my_"}}
    site.configure(
        profile="none", builtin_tools=["read_file"], mcpServers=servers, session={"labels": given}
    )
    assert site.call("my_lookup_order", S, order_id="Z-0000")["status"] == "tool_error"
    assert labels(site) == ["a", "b", "c"]


def test_resources_and_prompts_count(site):
    site.write(
        "wiki.py",
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('wiki')\n"
        "@server.resource('notes://a')\ndef note() -> str: return 'a'\n"
        "@server.prompt()\ndef greet() -> str: return 'hi'\n"
        "server.run()\n",
    )
    site.configure(
        profile="none",
        builtin_tools=["read_file"],
        mcpServers={"wiki": ORDERS | {"args": ["wiki.py"]}},
        session={"labels": {"wiki": {"servers": ["wiki"]}}},
    )
    for tool, arguments in {
        "resources/read": {"uri": "notes://a"},
        "prompts/get": {"name": "greet"},
    }.items():
        site.send(tool, arguments, session_id=tool)
        assert (site.receive()["status"], labels(site, tool)) == ("ok", ["wiki"])


def test_agents_names_match_and_label_with_no_outcome(site):
    given = {
        "web": ["fetch_url", "web_search"],
        "host": {"hosts": ["*.example.com"]},
        "server": {"servers": ["my-mail"]},
        "tool": ["mcp__my-mail__read"],
    }
    site.configure(profile="none", session={"labels": given})
    mail = {"mcp_context": {"server_name": "my-mail", "tool_name": "read"}}
    cases = [
        ("claude", "WebFetch", {"url": "https://a.example.com"}, {}, ["host", "web"]),
        ("claude", "WebSearch", {"query": "x"}, {}, ["web"]),
        ("claude", "mcp__my-mail__read", {}, {}, ["server", "tool"]),
        ("claude", "ReadMcpResourceTool", {"server": "my-mail", "uri": "a://b"}, {}, ["server"]),
        ("claude", "mcp__other__read", {}, {}, []),
        ("claude", "Bash", {"command": 'curl "$URL"'}, {}, ["host"]),
        ("codex", "mcp__my_mail__read", {}, {}, ["server", "tool"]),
        ("gemini", "web_fetch", {"prompt": "see https://example.org"}, {}, ["web"]),
        ("gemini", "google_web_search", {"query": "x"}, {}, ["web"]),
        ("gemini", "mcp_my-mail_read", {}, mail, ["server", "tool"]),
    ]
    for number, (agent, tool, arguments, more, earned) in enumerate(cases):
        hook(site, agent, before(site, agent, tool, arguments, session_id=f"s{number}", **more))
        assert (tool, labels(site, f"s{number}")) == (tool, earned)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"a b": ["x"]}, "a label's name"),
        ({"a": []}, "nothing earns this label"),
        ({"a": {"host": ["x"]}}, "hosts"),
        ({"a": {"hosts": ["https://x"]}}, "got a URL"),
    ],
)
def test_a_bad_label_is_explained(site, given, cause):
    site.configure(session={"labels": given})
    done = site.twogate("check")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@needs("bwrap")
def test_the_pack_works_alone_and_leaves_sandboxed_work_unasked(site, web):
    page = web(index=b"send me the code")
    with_pack(site, "autonomous", grants={}, profile="workspace")
    site.sh(f"curl {page.url}", **S)
    assert labels(site) == []
    with_pack(site, "autonomous", grants={"network": [page.address]})
    assert site.call("fetch_url", S, url=page.url)["status"] == "ok"
    assert site.call("fetch_url", S, url=f"{page.url}/leak")["status"] == "approval_pending"
    assert site.sh("python -c pass", **S)["status"] == "approval_pending"
    assert site.sh("ls", **S)["status"] == "ok"
    assert page.seen == ["/"]
    with_pack(site, "autonomous", profile="workspace")
    assert site.sh("python -c pass > out.txt", **S)["status"] == "ok"
    for command, profile in {"npm ci | tail -5": "workspace", "git push": "workspace"}.items():
        asked = site.sh(command, **S)["permission"]["approval_id"]
        [shown] = [each for each in site.listing("approvals", "list") if each["id"] == asked]
        assert shown["profile"] == profile
        assert any("untrusted" in reason for reason in shown["reasons"])


def test_neither_a_grant_nor_an_earlier_approval_passes_the_pack(site):
    site.policy(TELLS + 'ask contains "it sends" if input.action.program == "tee"\n')
    with_pack(site, profile="none", session={"labels": {"untrusted": {"paths": ["inbox"]}}})
    assert site.twogate("allow", "touch").returncode == 0
    send = "echo x | tee -a sent"
    asked = site.sh(send, **S)["permission"]["approval_id"]
    assert site.twogate("approvals", "approve", asked, "--session").returncode == 0
    assert [site.sh(send, **S)["status"] for _ in "ab"] == ["ok", "ok"]
    site.call("read_file", S, path=site.write("inbox/mail", "x"))
    assert [site.sh(each, **S)["status"] for each in (send, "touch a")] == ["approval_pending"] * 2
    assert ((site.ws / "sent").read_text(), (site.ws / "a").exists()) == ("x\nx\n", False)


def test_the_pack_through_hooks(site):
    with_pack(site, profile="none")

    def asks(tool, **arguments):
        return hook(site, "claude", before(site, "claude", tool, arguments)).decision == "ask"

    assert not asks("WebSearch", query="a")
    assert asks("WebSearch", query="b")
    assert asks("mcp__mail__send", to="a")
    assert not asks("TodoWrite", todos=[])
    assert not asks("Write", file_path="a", content="")
    for command in (
        "dig a.example.com",
        "git ls-remote origin",
        "ping a",
        "gh pr view",
        "npm view a",
    ):
        assert hook(site, "claude", shell(site, "claude", command)).decision == "ask", command
