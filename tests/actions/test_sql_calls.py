"""SQL on the path of a call: the config's roles, well-known servers, and what people read."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.harness import ROOT
from twogate import Gateway, RefusedError
from twogate.actions.argument_roles import MappedArguments
from twogate.actions.sql.statements import sql_actions
from twogate.config.settings import Server
from twogate.model import Tool
from twogate.permission.policy.sql_rules import decides_on_sql
from twogate.views.action import action_heading, action_sentence

RECIPE = (ROOT / "examples/cookbook/policies/sql/sql.rego").read_text()
ALLOW_CALL = 'package twogate.t\nallow if input.action.kind == "call"\n'
ALLOW_READS = 'allow if {\n\tinput.action.kind == "sql"\n\tinput.action.read_only\n}\n'
POSTGRES = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-postgres"]}
SQLITE_SERVER = ROOT / ".tools/servers/python-sdk1/bin/mcp-server-sqlite"
STATEMENTS = ("SELECT 1", "SELECT f()", "DELETE FROM t", "DO 'x'")


def actions_of(line, tool, arguments, /, **keys):
    command, *args = line.split()
    server = Server("db", command, Path("/"), tuple(args), **keys)
    mapped = MappedArguments(server, None)
    intent = mapped.intent(Tool(tool, {"name": tool, "inputSchema": {}}, "db"), arguments)
    return [action.to_json() for action in intent.actions[1:]]


@pytest.mark.parametrize(
    ("line", "tool", "arguments"),
    [
        ("docker run -i mcp/postgres URL", "query", {"sql": "TABLE t"}),
        ("uvx postgres-mcp", "analyze_query_indexes", {"queries": ["SELECT $$a$$ FROM t"]}),
        ("python -m mcp_server_sqlite", "read_query", {"query": "SELECT * FROM [t]"}),
        ("uvx mysql-mcp-server", "get_table_sample", {"table_name": "shop.t"}),
        ("npx @bytebase/dbhub@latest", "execute_sql_prod", {"sql": "SELECT * FROM t"}),
        ("npx mcp-remote https://mcp.neon.tech/mcp", "run_sql", {"sql": "TABLE t"}),
    ],
)
def test_a_well_known_server_needs_no_config(line, tool, arguments):
    [action] = actions_of(line, tool, arguments)
    assert (action["tables"], action["read_only"], action["inferred"]) == (["t"], True, True)


def test_a_hosted_server_is_known_by_its_host():
    call = ("execute_sql", {"query": "TABLE t"})
    assert actions_of("-", *call, url="https://mcp.supabase.com/mcp")[0]["tables"] == ["t"]
    assert actions_of("-", *call, url="https://example.com/mcp") == []


def test_the_config_has_the_last_word():
    call = ("mcp-server-postgres", "query", {"sql": "SELECT $$a$$"})
    [action] = actions_of(*call, arguments={"query": {"sql": ("sql",)}})
    assert (action["read_only"], "inferred" in action) == (True, False)
    assert actions_of(*call, arguments={"query": {"sql": ("sql:mysql",)}})[0]["kind"] == "opaque"
    assert actions_of(*call, arguments={"query": {"sql": ()}}) == []


def test_a_known_tool_with_other_arguments_is_opaque():
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    mapped = MappedArguments(Server("db", "mcp-server-postgres", Path("/")), None)
    tool = Tool("query", {"name": "query", "inputSchema": schema}, "db")
    _, action = mapped.intent(tool, {"text": "DROP TABLE t"}).actions
    assert action.facts["why"] == "the SQL is not in the argument sql, as was expected"


def test_a_value_that_is_not_text_is_opaque():
    [action] = actions_of("mcp-server-postgres", "query", {"sql": {"text": "DROP TABLE t"}})
    assert (action["kind"], action["unfollowed"], action["sql"]) == ("opaque", True, True)


@pytest.mark.parametrize(
    ("rule", "is_about_sql"),
    [
        ('allow if input.action.kind == "sql"', True),
        ('allow if input.action.kind in {"call", `sql`}', True),
        ('deny if "t" in input.action.tables', True),
        ('deny if "t" in object.get(input.action, "tables", [])', True),
        ("allow if input.action.read_only", True),
        ('allow if input.action.operation == "insert"', True),
        ("deny if input.action.sql", True),
        ("allow if regex.match(`(?i)^select `, input.args.sql)", False),
        ('allow if object.get(input.args, "sql", "") == input.args["sql"]', False),
        ('allow contains "all tables are open" if input.tool.server == "sql" # "sql"', False),
        ('allow if {\n\tinput.action.kind == "exec"\n\tinput.action.read_only\n}', False),
        ('allow if input.tool.name in {"list_tables", "list-tables", "execute_sql"}', False),
        ("allow if data.twogate.sql.is_select", False),
    ],
)
def test_which_rules_are_about_sql(rule, is_about_sql):
    text = f"package twogate.sql\n\n{rule}\n"
    assert decides_on_sql({"paths/0/a.rego": text}) is is_about_sql
    assert not decides_on_sql({"packs/a/a.rego": text})


@pytest.mark.parametrize(
    ("rules", "policy", "server", "expected"),
    [
        (ALLOW_CALL, {}, {}, "allow allow allow allow"),
        (ALLOW_CALL.replace("allow", "ask"), {"default": "deny"}, {}, "ask ask ask ask"),
        (ALLOW_CALL, {"packs": ["read-only"]}, {}, "allow ask deny ask"),
        (ALLOW_CALL + ALLOW_READS, {}, {}, "allow ask ask ask"),
        (ALLOW_CALL + 'deny if "t" in input.action.tables', {}, {}, "ask ask deny ask"),
        (ALLOW_CALL, {}, {"arguments": {"query": {"sql": "sql"}}}, "ask ask ask ask"),
        ("package twogate.t\nallow := true", {}, {}, "allow allow allow allow"),
        (f"package twogate.t\nallow := true\n{ALLOW_READS}", {}, {}, "allow allow allow ask"),
    ],
)
def test_statements_follow_their_call_until_a_rule_is_about_them(
    site, rules, policy, server, expected
):
    site.policy(rules)
    policy = {"packs": [], "paths": ["policies"], **policy}
    site.configure(policy=policy, mcpServers={"db": POSTGRES | server})
    pairs = zip(STATEMENTS, expected.split(), strict=True)
    cases = [{"tool": "query", "args": {"sql": sql}, "expect": one} for sql, one in pairs]
    table = {"tools": {"query": {"server": "db"}}, "cases": cases}
    site.write("policies/t/t_test.json", json.dumps(table))
    done = site.twogate("policy", "test")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_recipe_guards_a_real_database_and_replays(site, monkeypatch):
    site.policy(RECIPE)
    monkeypatch.chdir(site.ws)
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.executescript("CREATE TABLE orders AS SELECT 1 a; CREATE TABLE salaries (a)")
        with Gateway(config=site.config) as gateway:

            @gateway.tool(roles={"sql": "sql"})
            def query(sql: str):
                return database.execute(sql).fetchall()

            assert query("SELECT a FROM orders") == [(1,)]
            for sql, status in (
                ("DELETE FROM orders", "approval_pending"),
                ('INSERT INTO "SALARIES" VALUES (1)', "permission_denied"),
                ("INSERT /*! */ INTO orders VALUES (1)", "permission_denied"),
            ):
                with pytest.raises(RefusedError) as refused:
                    query(sql)
                assert refused.value.result.status == status
        assert database.total_changes == 0
    [pending] = site.listing("approvals", "list")
    assert [action.get("tables") for action in pending["actions"]] == [None, ["orders"]]
    assert site.twogate("policy", "replay").returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not SQLITE_SERVER.exists(), reason="not installed: .tools/servers")
def test_the_recipe_guards_a_published_server(site):
    site.policy(RECIPE.replace('input.tool.name == "query"', 'input.tool.server == "db"'))
    server = {"command": SQLITE_SERVER, "args": ["--db-path", "shop.db"], "profile": "none"}
    site.configure(mcpServers={"db": server})
    with closing(sqlite3.connect(site.ws / "shop.db")) as database:
        database.executescript("CREATE TABLE orders AS SELECT 7 a; CREATE TABLE salaries (a)")
        assert "7" in site.call("read_query", query="SELECT a FROM orders")["content"][0]["text"]
        closed = site.call("read_query", query="SELECT 1 WHERE 1 IN main.[Salaries]")
        assert closed["status"] == "permission_denied"
        waiting = site.call("write_query", query="DELETE FROM orders")
        assert database.execute("SELECT a FROM orders").fetchall() == [(7,)]
        site.twogate("approvals", "approve", waiting["permission"]["approval_id"])
        assert site.call("write_query", query="DELETE FROM orders")["status"] == "ok"
        assert database.execute("SELECT a FROM orders").fetchall() == []


def test_a_statement_in_words():
    [action] = sql_actions(["UPDATE shop.orders SET a = f((SELECT 1 FROM t))"], "")
    assert action_heading(action.to_json()) == "sql UPDATE on shop.orders, t"
    assert action_sentence(action.to_json()).remarks == ["may write", "calls f"]
