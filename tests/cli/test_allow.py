import codecs
import json
import sys

import pytest

from support.harness import ROOT, output
from twogate.config.grants import change_grant
from twogate.errors import ConfigError, UsageError


def decisions(site, *calls):
    lines = (
        {"name": "run_shell_command", "arguments": {"command": call}}
        if isinstance(call, str)
        else {"name": call[0], "arguments": call[1]}
        for call in calls
    )
    done = site.twogate("check", stdin="\n".join(map(json.dumps, lines)))
    assert done.returncode == 0, done.stderr
    return [json.loads(line)["decision"] for line in done.stdout.splitlines()]


@pytest.fixture
def site(site):
    site.configure(policy={"packs": ["coding"]})
    return site


def test_a_grant_is_narrow(site):
    assert site.twogate("allow", "npm test").returncode == 0
    allowed = ["npm test", "CI=1 npm test -- -t x 2>&1 | tail -3"]
    asked = [
        *("npm", "npm publish", "npm testing", "npm test && rm -r src", "./npm test"),
        *("PATH=./bin npm test", "npm test > src/app.js", "cd / && npm test", "npm $X"),
    ]
    assert decisions(site, *allowed, *asked) == ["allow"] * 2 + ["ask"] * len(asked)
    assert "npm test" in site.twogate("allow").stdout
    site.twogate("allow", "--remove", "npm test")
    assert decisions(site, "npm test") == ["ask"]


def test_hosts_paths_and_scripts(site):
    granted = ["--host", "Example.com", "--host", "*.example.org:443", "--write", "build"]
    assert site.twogate("allow", "./gradlew check", *granted).returncode == 0
    urls = (
        "example.com/a",
        "a.example.org",
        "a.example.org:8443",
        "evilexample.org",
        "example.com.a",
    )
    fetches = [("fetch_url", {"url": f"https://{url}"}) for url in urls]
    assert decisions(site, *fetches) == ["allow", "allow", "ask", "ask", "ask"]
    paths = ("build/a", "build2/a", "build/../a", "build/.env")
    writes = [("write_file", {"path": path, "content": ""}) for path in paths]
    assert decisions(site, *writes) == ["allow", "ask", "ask", "deny"]
    assert decisions(site, "./gradlew check -q", "gradlew check") == ["allow", "ask"]
    assert str(site.ws) not in (site.ws / "twogate.allow.yaml").read_text()


@pytest.mark.parametrize("command", ["bash", "python3 -c", "uv run", "/usr/bin/node"])
def test_an_interpreter_needs_a_yes(site, command):
    done = site.twogate("allow", command)
    assert done.returncode == 2
    assert "can run any code" in done.stderr
    assert not (site.ws / "twogate.allow.yaml").exists()


def test_a_yes_grants_it(site):
    assert "can run any code" in site.twogate("allow", "python3", stdin="y\n").stderr
    assert decisions(site, "python3 app.py") == ["allow"]


def test_it_says_what_still_stops_the_command(site):
    assert "--write" in site.twogate("allow", "rm -rf build").stdout
    assert "no grant overrides" in site.twogate("allow", "--read", ".env").stdout
    assert "It still" not in site.twogate("allow", "--write", ".", "--host", "a.example").stdout


@pytest.mark.parametrize("command", ["sudo make", "git push --force", "make && cat .env"])
def test_a_denied_command_grants_nothing(site, command):
    done = site.twogate("allow", command, "--host", "a.example", "--yes")
    assert done.returncode == 2
    assert "no grant overrides" in done.stderr
    assert not (site.ws / "twogate.allow.yaml").exists()


def test_a_command_that_only_the_default_denies_is_granted(site):
    site.configure(policy={"packs": [], "default": "deny"})
    assert site.twogate("allow", "make").returncode == 0
    assert decisions(site, "make") == ["allow"]


def test_it_warns_of_a_tool_that_the_grant_would_not_reach(site):
    script = ROOT / "examples/orders/orders.py"
    server = {"command": sys.executable, "args": [script], "profile": "none"}
    site.configure(mcpServers={"orders": server})
    done = site.twogate("allow", "--tool", "lookup_ordr", "--tool", "Bash")
    assert done.returncode == 0
    assert "'lookup_ordr'; did you mean 'lookup_order'?" in done.stderr
    assert "judged by what it does" in done.stderr
    done = site.twogate("allow", "--tool", "lookup_order", "--tool", "WebSearch")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_grant_reaches_a_running_gateway(site):
    site.write("job.sh", "echo ran")
    assert site.sh("bash job.sh")["status"] == "approval_pending"
    site.twogate("allow", "bash job.sh")
    assert output(site.sh("bash job.sh")) == "ran\n"


def test_without_a_config_it_writes_and_trusts_one(site):
    site.config.unlink()
    del site.env["TWOGATE_CONFIG"]
    planted = site.write("twogate.allow.yaml", "commands: [curl]")
    assert site.twogate("allow", "make").returncode == 2
    assert decisions(site, "curl") == ["ask"]
    planted.unlink()
    assert site.twogate("allow", "make").returncode == 0
    assert decisions(site, "make") == ["allow"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# mine\ncommands:\n    - a  # why\nhosts:\n- h",
            "# mine\ncommands:\n    - a  # why\n    - b\nhosts:\n- h\n",
        ),
        ("commands: []  # none\n", "commands:  # none\n  - b\n"),
        ("hosts: [h]\n", "hosts: [h]\ncommands:\n  - b\n"),
        ("# mine\ncommands: [a]\n", "# mine\ncommands:\n  - a\n  - b\n"),
    ],
)
def test_the_rest_of_the_file_stays(tmp_path, before, after):
    file = tmp_path / "grants.yaml"
    file.write_bytes(codecs.BOM_UTF8 + before.replace("\n", "\r\n").encode())
    assert change_grant(file, "commands", "b", granted=True)
    assert not change_grant(file, "commands", "b", granted=True)
    assert file.read_bytes() == codecs.BOM_UTF8 + after.replace("\n", "\r\n").encode()


@pytest.mark.parametrize("text", ["comands: [a]", "commands: [a", "commands: [a] # why"])
def test_a_file_that_it_cannot_edit_is_left_alone(tmp_path, text):
    (file := tmp_path / "grants.yaml").write_text(text)
    with pytest.raises((ConfigError, UsageError)):
        change_grant(file, "commands", "b", granted=True)
    assert file.read_text() == text
