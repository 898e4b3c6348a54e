"""A real agent's search of a folder returns no line of a secret file, and all the others."""

import json

import pytest

from support.real_agents import Claude, Gemini, call

SECRETS = (".env", "sub/.env.local", "sub/my key, {old}.pem", "sub/vault/a.txt", "sub/prod.yaml")
RULE = 'package twogate.own\n\ndeny contains "no" if endswith(input.action.path, "/people.txt")\n'


@pytest.fixture
def project(site):
    del site.env["TWOGATE_CONFIG"]
    site.outside("rm -r twogate.yaml policies && git init -q")
    for name in SECRETS:
        site.write(name, "K=hunter2\n")
    site.write(".env.example", "K=sample\n")
    site.write("sub/code.py", "K=ordinary\n")
    return site


def governed(agent):
    done = agent.site.twogate("init", agent.name, "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    agent.site.write("twogate.local.yaml", "secrets: [sub/vault, sub/prod.yaml]\n")
    agent.site.write("policies/own.rego", RULE)
    assert agent.site.twogate("trust").returncode == 0
    return agent


def check(site, told):
    for name, text in told.items():
        assert "hunter2" not in text, name
        assert ("code.py" if name == "names" else "K=ordinary") in text, name
    assert ".env.local" not in told["names"]
    for line in site.listing("audit", "list"):
        assert line["status"] == "ok"
        assert "hunter2" not in json.dumps(site.listing("audit", "show", line["call_id"]))


def test_claude(project):
    project.write(".gitignore", ".env.local\n")
    project.write("sub/people.txt", "K=hunter2\n")
    search = {"pattern": "K=", "output_mode": "content"}
    told = governed(Claude(project)).run(
        call("plain", "Grep", **search),
        call("ignored", "Grep", **search, glob="*"),
        call("folder", "Grep", **search, path="sub", glob="*.py,*.txt"),
        call("names", "Grep", pattern="K=", glob="*"),
        flags=["--tools", "Grep"],
    )
    check(project, told)
    assert "K=sample" in told["plain"]


def test_gemini(project):
    told = governed(Gemini(project)).run(
        call("plain", "grep_search", pattern="K="),
        call("folder", "grep_search", pattern="K=", dir_path="sub", include_pattern="*"),
        call("names", "grep_search", pattern="K=", include_pattern="*", names_only=True),
        call("clean", "grep_search", pattern="ordinary"),
    )
    check(project, told)
    assert "secret files are left out" in told["folder"]
    assert "Twogate" not in told["clean"]
