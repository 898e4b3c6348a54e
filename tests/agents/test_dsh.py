"""DeepSeek Harness, through its bridge for Claude Code's hooks and as an MCP client."""

import json
import re
import shutil

import pytest

from support.fake_secrets import GITHUB
from support.harness import ROOT, eventually, running
from support.hooks import before, configure, hook
from support.real_agents import APPROVE, Dsh, call, user

PAGE = (ROOT / "docs/dsh.md").read_text()
PATCH = ".dsh/cordis.patch.yml"


def sample(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1]


def succeed(site, *words):
    done = site.twogate(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def causes(site):
    checks = map(json.loads, site.twogate("doctor", "--json").stdout.splitlines())
    return [check["cause"] for check in checks if check["check"] == "dsh"]


@pytest.fixture
def site(site):
    del site.env["TWOGATE_CONFIG"]
    configure(site, profile="workspace", policy={"packs": ["autonomous"], "paths": ["policies"]})
    site.policy("package twogate.test\n")
    yield site
    shutil.rmtree(site.state / "hooks", ignore_errors=True)
    eventually(lambda: not running(str(site.state / "hooks")))


@pytest.mark.slow
def test_through_its_hooks(site):
    agent = Dsh(site)
    assert "NOT run in Twogate's sandbox" in succeed(site, "init", "dsh", "--yes")
    # It hands this file's variables on to the hooks. Under that config, every call would fail.
    site.write(".env", f"PLAIN=in-the-env\nTWOGATE_CONFIG_DIR={site.out}\n")
    (site.out / "twogate.yaml").write_text("no_such_key: 1\n")
    # Its hooks' answers are cut at 64,000 bytes, unless the bridge is told otherwise.
    site.write("notes.txt", f"{GITHUB}\n" + ("\\" * 900 + "\n") * 45)
    told = agent.run(
        call("read", "read", file_path=".env"),
        agent.shell("cat", "cat .env"),
        call("grep", "grep", pattern="PLAIN", include=".env"),
        call("config", "write", file_path="twogate.yaml", content=""),
        call("masked", "read", file_path="notes.txt"),
        call("write", "write", file_path="new.txt", content="new"),
        agent.shell("pending", "touch made; exit 3"),
        user("before", "ls"),
        user("approval", APPROVE),
        agent.shell("approved", "touch made; exit 3"),
        user("breaking", f"rm {site.state}/bin/twogate"),
        call("broken", "write", file_path="broken.txt", content=""),
    )
    assert [name for name in ("read", "cat", "grep") if "read-secret" not in told[name]] == []
    assert "self-protection" in told["config"]
    assert "[masked" in told["masked"].lower()
    sent = json.dumps(agent.last_request)
    assert ("in-the-env" in sent, GITHUB in sent) == (False, False)
    assert "made" not in told["before"]
    assert "its hook failed" in told["broken"]
    exist = [(site.ws / name).exists() for name in ("new.txt", "made", "broken.txt")]
    assert exist == [True, True, False]
    calls = site.listing("audit", "list")
    assert [each["status"] for each in calls] == [
        *["permission_denied"] * 4,
        *("ok", "ok", "approval_pending", "tool_error"),
    ]
    assert {each["agent"] for each in calls} == {"dsh"}
    assert (calls[-1]["enforced"], calls[-1]["exit_code"]) == (False, 3)


@pytest.mark.slow
def test_the_pages_way_to_sandboxed_commands(site):
    agent = Dsh(site)
    site.policy(sample("rego"))
    succeed(site, "init", "dsh", "--yes")
    entry = sample("yaml").replace("/srv/shop/twogate.yaml", str(site.config))
    agent.add_to_patch(entry.replace('STATE_DIR: ""', f'STATE_DIR: "{site.state}"'))

    def sandboxed(name, command):
        return agent.mcp(name, "twogate", "run_shell_command", command=command)

    told = agent.run(
        agent.shell("own", "touch own"),
        sandboxed("inside", "touch inside"),
        sandboxed("outside", f"cat $(echo {site.out})/data.txt"),
    )
    assert "Use mcp__twogate__run_shell_command." in told["own"]
    assert ((site.ws / "own").exists(), (site.ws / "inside").exists()) == (False, True)
    assert "Sandbox denied" in told["outside"]
    statuses = [each["status"] for each in site.listing("audit", "list")]
    assert statuses == ["permission_denied", "ok", "sandbox_denied"]


@pytest.mark.slow
def test_what_its_tools_are_taken_to_do(site):
    """The payloads go to Claude Code's hook, as when the bridge is given that agent's settings."""
    succeed(site, "trust")
    site.write(".env", "PLAIN=1\n")
    (site.ws / "a/b").mkdir(parents=True)
    (site.ws / "link").symlink_to("a/b")
    ls = {"command": "ls", "description": "Lists"}
    allowed, asks, secret = "allow", "pproval", "read-secret"
    cases = [
        ("bash", ls, allowed),
        ("bash", ls | {"workdir": "a"}, allowed),
        ("bash", ls | {"command": "make"}, asks),
        ("bash", {"command": "ls"}, asks),
        ("bash", ls | {"workdir": "link/../.."}, asks),
        ("bash", ls | {"workdir": str(site.out), "directory": "."}, asks),
        ("read_image", {"file_path": "~/../.env"}, secret),
        ("edit", {"file_path": ".env"}, secret),
        ("grep", {"pattern": "x"}, allowed),  # ripgrep passes over hidden files
        ("grep", {"pattern": "x", "include": "*", "file_path": "a"}, secret),
        ("glob", {"pattern": "*", "path": str(site.out)}, asks),
        ("str_replace_editor", {"command": "view", "path": "twogate.yaml"}, allowed),
        ("str_replace_editor", {"command": "create", "path": "twogate.yaml"}, "self-protection"),
        ("str_replace_editor", {"command": "insert", "path": "twogate.yaml"}, "self-protection"),
        ("write", {"file_path": str(site.home / PATCH)}, "self-protection"),
        ("read", {"file_path": str(site.home / ".dsh/.credentials.yaml")}, secret),
        ("workflow", {"script": ""}, asks),
        ("subagent", {"prompt": ""}, asks),
    ]
    transcript = str(site.home / ".dsh/sessions/p/s1/session.jsonl.zstd")
    for tool, arguments, expected in cases:
        payload = before(site, "claude", tool, arguments, transcript_path=transcript)
        answer = hook(site, "claude", payload)
        assert answer.command is None
        if expected == allowed:
            assert answer.decision == allowed, (tool, arguments, answer.reason)
        else:
            assert (answer.decision, expected in answer.reason) == ("deny", True), (tool, arguments)
    assert {each["agent"] for each in site.listing("audit", "list")} == {"dsh"}


@pytest.mark.parametrize("own", [None, "# Mine\n[]\n", "- id: a\n  disabled: !!js 1 < 2"])
def test_the_bridge_is_added_checked_and_removed(site, own):
    patch = site.home / PATCH
    if own:
        patch.parent.mkdir()
        patch.write_text(own)
    succeed(site, "init", "dsh", "--yes")
    assert causes(site) == [None]
    installed = patch.read_text()
    patch.write_text("[]\n")
    assert causes(site) == ["hooks_off"]
    patch.write_text(installed)
    succeed(site, "init", "dsh", "--remove", "--yes")
    assert (patch.read_text() if patch.exists() else None) == own


def test_the_bridge_stays_while_another_project_needs_it(site):
    first, second = site.ws, site.out
    shutil.copytree(first, second, dirs_exist_ok=True)
    for site.ws, words in ((first, ()), (second, ()), (first, ("--remove",))):
        succeed(site, "init", "dsh", *words, "--yes")
    site.ws = second
    assert causes(site) == [None]
    succeed(site, "init", "dsh", "--remove", "--yes")
    assert (site.home / PATCH).read_text() == "[]\n"


def test_a_patch_that_cannot_be_added_to_stays_as_it_is(site):
    (patch := site.home / PATCH).parent.mkdir()
    patch.write_text("[{id: a}]\n")
    done = site.twogate("init", "dsh", "--yes")
    assert (done.returncode, "is not a YAML list" in done.stderr) == (2, True)
    assert [(f.name, f.read_text()) for f in patch.parent.iterdir()] == [
        (patch.name, "[{id: a}]\n")
    ]


def test_lint_takes_its_tools_names_only_in_rules_for_it(site):
    succeed(site, "trust")
    site.policy(sample("rego"))
    assert succeed(site, "policy", "lint") == "No findings.\n"
    site.policy(sample("rego").replace('"dsh"', '"claude"'))
    assert "bash" in site.twogate("policy", "lint").stdout
