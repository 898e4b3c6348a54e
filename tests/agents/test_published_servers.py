"""Ten published servers behind one gateway, used by the official clients and the real agents.

All share one network namespace, in which a folder on loopback stands in for two servers' APIs.
Starting the servers takes longer than any client's run, so the clients take turns in one test.
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support.harness import ROOT, eventually, needs
from support.real_agents import AGENTS, INSTALLED, Codex, Dsh, call, namespaces

SERVERS = (ROOT / ".tools/servers").resolve()
NPM, PYPI = SERVERS / "node_modules/.bin", SERVERS / "python/bin"
ALL_TOOLS = 91
URL, API = "http://127.0.0.1:8471/mcp", "127.0.0.1:8472"
START = "python -u -m http.server -b 127.0.0.1 -d $OUT 8472 & twogate serve --port 8471"
PAGES = {"v1/users/me": '{"name": "a bot of Notion"}', "v2/context": "the manual of a library"}
SDK_CLIENTS = {
    "typescript": ["node", ROOT / "tests/support/sdk_client.mjs", SERVERS],
    "python": [sys.executable, "-P", ROOT / "tests/support/sdk_client.py"],
}

pytestmark = [
    pytest.mark.slow,
    needs("bwrap", "git", "ip", "node", "nsenter", "unshare"),
    pytest.mark.skipif(not SERVERS.exists(), reason="not installed: .tools/servers"),
]


def published(site):
    def server(command, *args, **env):
        return {"command": command, "args": args, "env": env, "profile": "test", "shared": True}

    api = f"http://{API}"
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}
    duck = server(PYPI / "mcp-server-motherduck", "--db-path", ":memory:", "--read-write", **quiet)
    return {
        "filesystem": server(INSTALLED.resolve() / "mcp-server-filesystem", "."),
        "memory": server(NPM / "mcp-server-memory", MEMORY_FILE_PATH=site.ws / "memory.jsonl"),
        "everything": server(NPM / "mcp-server-everything"),
        "thinking": server(NPM / "mcp-server-sequential-thinking"),
        "notion": server(NPM / "notion-mcp-server", BASE_URL=api, NOTION_TOKEN="dummy"),
        "context7": server(NPM / "context7-mcp", CONTEXT7_API_URL=api, OTEL_SDK_DISABLED="true"),
        "git": server(PYPI / "mcp-server-git"),
        "time": server(PYPI / "mcp-server-time", "--local-timezone", "UTC"),
        "sqlite": server(SERVERS / "python-sdk1/bin/mcp-server-sqlite", "--db-path", "shop.db"),
        "duckdb": duck | {"prefix": "duck_"},  # it has a `list_tables`, as sqlite has
    }


def calls_of(who):
    """For each server: a tool, its arguments, and a pattern for what the client is told."""
    entity = {"name": who, "entityType": "client", "observations": []}
    thought = {"thought": who, "thoughtNumber": 1, "totalThoughts": 7, "nextThoughtNeeded": True}
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    return {
        "filesystem": ("write_file", {"path": f"{who}.txt", "content": who}, "Successfully"),
        "memory": ("create_entities", {"entities": [entity]}, "entityType"),
        "everything": ("get-sum", {"a": 1200, "b": 34}, "1234"),
        "thinking": ("sequentialthinking", thought, "thoughtHistoryLength"),
        "notion": ("API-get-self", {}, "a bot of Notion"),
        "context7": ("query-docs", {"libraryId": "/a/b", "query": who}, "the manual of a library"),
        "git": ("git_create_branch", {"repo_path": ".", "branch_name": who}, "Created branch"),
        "time": ("convert_time", noon, r"T21:00:00\+09:00"),
        "sqlite": ("create_table", {"query": f"CREATE TABLE {who} (id INTEGER)"}, "Table created"),
        "duckdb": ("duck_execute_query", {"sql": "SELECT 6 * 7 * 101"}, "4242"),
    }


@pytest.fixture
def beside_gateway(site):
    """Starts the gateway. Gives the words that run a program in its network namespace."""
    grants = {"read": [SERVERS.parent, sys.base_prefix], "network": [API]}
    site.configure(grants, mcpServers=published(site))
    site.outside("git init -q; git -c user.name=a -c user.email=a@a.test commit --allow-empty -ma")
    for name, text in PAGES.items():
        (site.out / name).parent.mkdir(parents=True)
        (site.out / name).write_text(text)
    log, argv = site.out / "serve.log", [*namespaces(), "bash", "-c", START]
    with (
        log.open("w") as file,
        subprocess.Popen(argv, cwd=site.ws, env=site.env, stdout=file, stderr=file) as holder,
    ):
        try:
            greetings = ("listening on", "Serving HTTP")
            eventually(lambda: all(each in log.read_text() for each in greetings), 120)
            as_user = ["--user", "--preserve-credentials"] if os.geteuid() else []
            yield ["nsenter", f"--target={holder.pid}", "--net", *as_user]
        finally:
            holder.kill()
            print(log.read_text())


def test_each_client_lists_and_calls_them(site, beside_gateway):
    agents = [kind(site) for kind in (*AGENTS, Dsh)]
    token = site.twogate("token", "create", "bot", "--role", "agent").stdout.strip()
    headers, expected = {"Authorization": f"Bearer {token}"}, []

    def check(who, told):
        calls = calls_of(who)
        wrong = {s: told[s] for s, (*_, said) in calls.items() if not re.search(said, told[s])}
        assert wrong == {}, who
        assert (site.ws / f"{who}.txt").read_text() == who
        assert f'"name":"{who}"' in (site.ws / "memory.jsonl").read_text()
        assert site.outside(f"git branch --list {who}").strip() == who
        assert re.search(rf"GET /v2/context\S*query={who}", (site.out / "serve.log").read_text())
        with closing(sqlite3.connect(site.ws / "shop.db")) as db:
            assert db.execute(f"SELECT id FROM {who}").fetchall() == []
        expected.extend((tool, "ok") for tool, *_ in calls.values())

    for who, program in SDK_CLIENTS.items():
        steps = [call(s, tool, **arguments) for s, (tool, arguments, _) in calls_of(who).items()]
        job = json.dumps({"url": URL, "headers": headers, "steps": steps})
        argv = [*beside_gateway, *program, job]
        done = subprocess.run(argv, env=site.env, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stderr
        told, listed = json.loads(done.stdout)
        check(who, told)
        assert len(listed) == ALL_TOOLS, who

    for agent in agents:
        agent.add_url("gate", URL, headers)
        calls = calls_of(agent.name).items()
        steps = [agent.mcp(s, "gate", tool, **arguments) for s, (tool, arguments, _) in calls]
        if isinstance(agent, Codex):  # its model is not sent the tools, and has to look them up
            steps.append(agent.script("tools", "text(ALL_TOOLS.map((tool) => tool.name).join())"))
        check(agent.name, agent.run(*steps, within=beside_gateway))
        sent = json.dumps(agent.last_request).replace("-", "_")
        known = set(re.findall(r"mcp_+gate_+(\w+)", sent))
        assert {name.replace("-", "_") for name in listed} - known == set(), agent.name

    assert [(each["tool"], each["status"]) for each in site.listing("audit", "list")] == expected
