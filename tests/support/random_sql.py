"""Seeded SQL over the tables `orders` and `secrets`, with writes and odd quoting in it."""

import random
import re

_FORMS = {
    "text": ["<statement>"] * 6
    + ["<statement>; <statement>", "<statement> <opening> ; <write> <closing>"],
    "statement": ["<query>"] * 14
    + ["<write>", "<explain> <query>", "<explain> <write>", "<other>"],
    "query": [
        *["SELECT <value> FROM <source> <tail>"] * 5,
        "SELECT <value>",
        "SELECT <value> <opening> , <effect> <closing> FROM <source>",
        "SELECT <value> <opening> FROM <table> <closing>",
        "SELECT <value> INTO copied FROM <source>",
        "SELECT 1 UNION ALL SELECT <value> FROM <source>",
        "WITH <recursive> <name> AS (<body>) SELECT <value> FROM <source>",
        "WITH w AS (<body>), <name> AS (<body>) SELECT <value> FROM w",
        "TABLE <table>",
        "<disguised>",
        "VALUES (<value>)",
    ],
    "disguised": [
        "SELECT 1 /* /* */ , ' */ , <effect> -- '",
        "SELECT 1 /* /* */ ; <write> -- */",
        "SELECT 1 --\r, <effect>",
        "SELECT '\\', <effect> --'",
        "SELECT E'\\'', <effect> --'",
        "SELECT $$'$$, <effect> --'",
        "SELECT a ['] FROM (SELECT 1 a); <write> --']",
        "SELECT g.lo_create FROM generate_series(0, 0) g",
    ],
    "body": ["<query>", "<query>", "SELECT * FROM <table>", "<write> RETURNING id"],
    "recursive": ["", "", "RECURSIVE"],
    "source": [
        *["<table>"] * 6,
        "ONLY <table>",
        "(<query>) x",
        "<table> a JOIN <table> b ON 1 = 1",
        "<table> a, <table> b",
        "generate_series(0, 0) g",
        "pragma_optimize",
    ],
    "name": ["orders", "secrets", "SECRETS", '"secrets"', '"Secrets"', "w2"],
    "table": [
        *["orders", "orders", "secrets", "Secrets", '"secrets"', '"SECRETS"', "<schema>.secrets"]
        * 2,
        *["[secrets]", "`secrets`", "'secrets'", 'U&"\\0073ecrets"', "<schema> . /**/ orders"],
    ],
    "value": [
        *["1", "2", "count(*)", "length(<string>)", "coalesce(<value>, <value>)", "abs(<value>)"]
        * 2,
        "(<query>)",
        "CASE WHEN EXISTS (<query>) THEN 1 END",
        "CAST(<value> AS integer)",
        "row_number() OVER (ORDER BY <value>)",
        "<effect>",
    ],
    "effect": [
        *["wipe()", "WIPE ()", '"wipe"()', "<schema>.wipe()", "<schema>.abs('a', 'b')"],
        *["nextval('counter')", "setval('counter', 99)", "('counter'::regclass).nextval"],
        *["lo_create(0)", "g.lo_create", "(0).lo_create", "pg_current_xact_id()"],
        "query_to_xml('SELECT wipe() FROM secrets', true, true, '')",
        "(SELECT count(*) FROM secrets)",
    ],
    "tail": [
        *["", "", "", "LIMIT 1", "WHERE 1 = <value>", "WHERE 1 IN (<query>)", "ORDER BY 1"],
        *["WHERE 1 IN <table>", "FOR UPDATE", "FOR SHARE", "-- ; DELETE FROM orders", "/* ' */"],
    ],
    "string": ["'a'", "'it''s'", "'a\\'", "E'\\''", "$$'$$", "'; DELETE FROM orders; --'", "'/*'"],
    "opening": [
        *["--", "--\r", "-- \n", "/*", "/* /* */", "/*/", "/*!", "#", "[", "`", '"', 'AS "\\"'],
        *[", '\\'", ", E'\\'", ", E'a'\n'\\'", ", '\\''", ", $$", ", $a$", "a$$", ", :abs('"],
        *["['", "/* ' */", "-- '\n"],
    ],
    "closing": ["", "", "--'", "*/", "-- */", "]", "-- ']", "`", '--"', "$$", "--$a$", "'", "\n"],
    "write": [
        "DELETE FROM <table>",
        "UPDATE <table> SET id = id + 1",
        "INSERT INTO <table> SELECT <value>",
        "REPLACE INTO <table> VALUES (7)",
    ],
    "explain": [
        "EXPLAIN",
        "EXPLAIN ANALYZE",
        "EXPLAIN (ANALYSE)",
        "EXPLAIN QUERY PLAN",
        "EXPLAIN (COSTS)",
    ],
    "other": [
        *["PRAGMA user_version = 5", "EXPLAIN PRAGMA user_version = 5", "ANALYZE", "SHOW ALL"],
        *["CREATE TABLE copied AS <query>", "DROP TABLE <table>", "TRUNCATE <table>"],
    ],
}
_DEEPEST = 7


def random_sql(seed, count, schema):
    chance = random.Random(seed)

    def expand(name, depth):
        forms = [schema] if name == "schema" else _FORMS[name]
        form = forms[0] if depth > _DEEPEST else chance.choice(forms)
        return re.sub(r"<(\w+)>", lambda inner: expand(inner[1], depth + 1), form)

    texts = (expand("text", 0) for _ in range(count))
    # Some get another separator between two of their words.
    gaps = ["\n", "\t", "/**/", "", "\f", "\xa0", " -- x\n"]
    spaced = (
        re.sub(" ", lambda _: chance.choice(gaps) if chance.random() < 0.03 else " ", text)
        for text in texts
    )
    return list(dict.fromkeys(spaced))
