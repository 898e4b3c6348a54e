"""What statements are taken to do. None of them is run here: see test_sql_databases.py."""

import pytest
from sqlglot import Dialect

from support.harness import ROOT
from twogate.actions.sql import lexer
from twogate.actions.sql.statements import LONGEST, sql_actions
from twogate.config.roles import ARGUMENT_ROLES

DIALECTS = [role.partition(":")[2] for role in ARGUMENT_ROLES if role.startswith("sql")]


def cases(name):
    """Each line is `DIALECTS: SQL`, where `any` is the generic dialect and `all` is every one."""
    text = (ROOT / "tests/cases/sql" / f"{name}.txt").read_text(encoding="utf-8")
    lines = (line.strip().split(": ", 1) for line in text.strip().splitlines())
    return [
        (dialect.replace("any", ""), sql.replace("⏎", "\n").replace("␍", "\r"))
        for named, sql in lines
        for dialect in (DIALECTS if named == "all" else named.split())
    ]


def facts(sql, dialect=""):
    return [action.to_json() for action in sql_actions([sql], dialect)]


def is_read_only(sql, dialect):
    return all(action.get("read_only") for action in facts(sql, dialect))


def test_ordinary_queries_only_read():
    assert [
        (*case, facts(*case[::-1])) for case in cases("reads") if not is_read_only(*case[::-1])
    ] == []


def test_what_may_write_is_not_read_only():
    assert [case for case in cases("may_write") if is_read_only(*case[::-1])] == []


def test_a_table_is_found_however_it_is_named():
    found = {case: facts(*case[::-1]) for case in cases("name_secrets")}
    tables = {case: [t for one in found[case] for t in one.get("tables", ())] for case in found}
    assert [(*case, found[case]) for case in found if "secrets" not in tables[case]] == []


def test_what_could_hide_a_table_is_opaque_and_no_rule_allows_it():
    found = {case: facts(*case[::-1]) for case in cases("opaque")}
    assert [case for case in found if not any(one.get("unfollowed") for one in found[case])] == []


def test_each_statement_is_an_action():
    sql = 'SELECT f(a) FROM Shop.Orders, "Users"; ; SELECT 1; SELECT 1; a b now; DROP TABLE t'
    first, second, third, fourth, last = facts(sql)
    assert first == {
        "kind": "sql",
        "operation": "select",
        "tables": ["Users", "orders"],
        "qualified_tables": ["Users", "shop.orders"],
        "read_only": False,
        "functions": ["f"],
    }
    assert second == third
    assert (second["read_only"], second["tables"]) == (True, [])
    assert (fourth["kind"], fourth["why"]) == ("opaque", "the SQL could not be parsed near 'now'")
    assert (last["operation"], last["tables"]) == ("drop", ["t"])
    assert facts("-- nothing") == []


@pytest.mark.parametrize(
    ("sql", "operations"),
    [
        ("(SELECT 1) UNION SELECT 2", ["select"]),
        ("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2", ["insert"]),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", ["delete"]),
        ("WITH d AS (DELETE FROM t RETURNING *) INSERT INTO u TABLE d", ["insert", "delete"]),
        ("MERGE INTO t USING u ON t.a = u.a WHEN MATCHED THEN UPDATE SET a = 1", ["merge"]),
        ("EXPLAIN ANALYZE DELETE FROM t", ["delete"]),
        ("EXPLAIN DELETE FROM t", ["explain"]),
        ("CREATE TABLE t (a varchar(9) PRIMARY KEY, b int REFERENCES u (b))", ["create"]),
        ("ALTER TABLE t ADD COLUMN b int; CREATE INDEX i ON t (b)", ["alter", "create"]),
        ("BEGIN; TRUNCATE t; COMMIT", ["begin", "truncate", "commit"]),
    ],
)
def test_the_operation_is_what_would_change(sql, operations):
    for dialect in ("", "postgres"):
        assert [action.get("operation") for action in facts(sql, dialect)] == operations


def test_a_with_query_is_no_table():
    sql = """WITH RECURSIVE a AS (SELECT * FROM t UNION ALL SELECT * FROM a), b AS (SELECT * FROM a)
        SELECT * FROM b JOIN a ON true WHERE EXISTS (SELECT 1 FROM b, generate_series(1, 2))"""
    assert [action["tables"] for action in facts(sql)] == [["t"]]


def test_a_name_counts_as_postgres_cuts_it():
    assert "t" * 63 in facts(f"SELECT * FROM {'t' * 70}", "postgres")[0]["tables"]


def test_a_letter_that_folds_to_ascii_hides_no_table():
    sql = "WITH \N{KELVIN SIGN}eys AS (SELECT 1) SELECT * FROM keys"
    assert facts(sql, "sqlite")[0]["kind"] == "opaque"


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        (" " * (LONGEST + 1), "longer than 1,000,000 characters"),
        ("SELECT " + "1," * lexer.MOST_TOKENS, "more than 20,000 tokens"),
        ("SELECT " + "(" * 31, "nested more than 30 deep"),
        ("SELECT " + "NOT " * 3000 + "1", "could not be parsed"),
        ("SELECT * FROM a" + " JOIN a" * 40 + " oops oops", "takes too long to parse"),
    ],
    ids=["length", "tokens", "depth", "recursion", "backtracking"],
)
def test_limits(sql, why):
    [action] = facts(sql, "postgres")
    assert why in action["why"]


def test_texts_share_the_limits_and_many_repeats_count_once():
    assert [one.kind for one in sql_actions(["INSERT INTO t VALUES (1)"] * 101, "")] == ["sql"]
    texts = ["SELECT 1", ";" * 10 + "SELECT " + "1," * 9990, "SELECT " + "1," * 9990]
    assert "tokens" in sql_actions(texts, "")[-1].facts["why"]


def test_nothing_is_logged(caplog):
    assert facts("CREATE EXTENSION hunter2", "postgres")[0]["kind"] == "opaque"
    assert caplog.records == []


def test_every_role_names_a_dialect():
    assert all(Dialect.get_or_raise(dialect) for dialect in DIALECTS)
