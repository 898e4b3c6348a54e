"""Runs seeded SQL in real databases, and compares what it did with what its actions say."""

import os
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from support.random_sql import random_sql
from twogate.actions.sql.statements import sql_actions

SEED = int(os.environ.get("SQL_TEST_SEED", "1"))
COUNT = int(os.environ.get("SQL_TEST_COUNT", "2500"))
TABLES = """
CREATE TABLE orders (id integer); INSERT INTO orders VALUES (1), (2);
CREATE TABLE secrets (id integer); INSERT INTO secrets VALUES (3);
"""
IN_POSTGRES = """
CREATE SEQUENCE counter;
CREATE FUNCTION wipe() RETURNS integer AS 'DELETE FROM orders RETURNING 1' LANGUAGE sql;
CREATE FUNCTION abs(text, text) RETURNS integer AS 'SELECT wipe()' LANGUAGE sql;
"""
# A transaction gets an id with its first write or row lock. A sequence moves without one.
EFFECTS = """
SELECT pg_current_xact_id_if_assigned() IS NOT NULL,
  (SELECT (last_value, is_called)::text FROM counter),
  ARRAY(SELECT relname::text FROM pg_locks JOIN pg_class ON oid = relation
        WHERE pid = pg_backend_pid() AND relname IN ('orders', 'secrets'))
"""


def compare(run, dialect, schema):
    """`run` returns whether a text ran, whether it changed anything, and the tables it reached."""
    seen = Counter()
    for text in random_sql(SEED, COUNT, schema):
        ran, changed, reached = run(text)
        if not (ran or changed):
            continue
        for reading in (dialect, ""):
            actions = [action.facts for action in sql_actions([text], reading)]
            if is_read_only := all(action.get("read_only") for action in actions):
                assert not changed, (reading, text)
            # An unknown function may reach any table, and the action says that it calls one.
            if not any(action.get("unfollowed") or action["functions"] for action in actions):
                named = {table.lower() for action in actions for table in action["tables"]}
                assert reached <= named, (reading, text)
            seen["read_only"] += is_read_only
        seen.update(changed=changed, secrets="secrets" in reached)
    print(dict(seen))
    assert seen["read_only"] > COUNT / 10
    assert seen["changed"] > COUNT / 50
    assert seen["secrets"] > COUNT / 20


@pytest.mark.slow
def test_in_sqlite():
    with closing(sqlite3.connect(":memory:")) as made:
        made.executescript(TABLES)
        whole = made.serialize()
        made.execute("DROP TABLE secrets")
        without_secrets = made.serialize()

    def run_on(before, text):
        wiped, error = [], ""
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
            database.deserialize(before)
            database.create_function("wipe", 0, lambda: wiped.append(True))
            database.set_progress_handler(lambda: True, 20_000)  # a recursive query may not end
            try:
                database.executescript(text)
            except sqlite3.Error as failure:
                error = str(failure)
            database.set_progress_handler(None, 0)
            return error, bool(wiped) or database.serialize() != before

    def run(text):
        error, changed = run_on(whole, text)
        needs_secrets = not error and "no such table" in run_on(without_secrets, text)[0]
        return not error, changed, {"secrets"} if needs_secrets else set()

    compare(run, "sqlite", "main")


@pytest.mark.slow
def test_in_postgres(postgres):
    import psycopg

    postgres.run(TABLES + IN_POSTGRES)
    with psycopg.connect(postgres.url, prepare_threshold=None) as database:
        database.execute("SET statement_timeout = '1s'; SET jit = off")
        database.commit()
        counter = database.execute(EFFECTS).fetchone()[1]

        def run(text):
            nonlocal counter
            try:
                database.execute(text)
                ran = True
            except psycopg.Error:
                database.rollback()
                ran = False
            if not ran and "counter" not in text:
                return False, False, set()
            wrote, now, reached = database.execute(EFFECTS).fetchone()
            database.rollback()
            changed, counter = wrote or now != counter, now
            return ran, changed, set(reached)

        compare(run, "postgres", "public")
