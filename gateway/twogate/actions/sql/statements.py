"""Makes an action of each SQL statement."""

import re
from collections.abc import Sequence
from dataclasses import replace

from twogate.actions.limits import unfollowed_sql
from twogate.actions.searches.search import distinct
from twogate.actions.sql import writes
from twogate.actions.sql.lexer import (
    MOST_TOKENS,
    TOO_MANY_TOKENS,
    UnreadableError,
    split_statements,
    words,
)
from twogate.actions.sql.parsing import BATCH_WORDS, KEYWORDS, Reader
from twogate.actions.sql.tables import Name, table_facts, table_names
from twogate.model import Action

LONGEST = 1_000_000
_MOST_REPEATS = 100
_FLAGS = re.I | re.S | re.A
# sqlglot keeps these three as text in most dialects.
_EXPLAIN = re.compile(
    r"(?:explain|describe|desc)\b(?P<options>\s*\((?!\s*(?:select|with|values|table)\b)[^()]*\)"
    r"|(?:\s+(?:analy[sz]e|verbose|extended|query\s+plan|format\s*=\s*\w+)\b)*)(?P<rest>.*)",
    _FLAGS,
)
_REPLACE = re.compile(r"replace(?=\s+into\b)", _FLAGS)
_SHOW = re.compile(r"show\s+(?:create\s+)?(?:table\s+(?!status\b))?(?P<rest>[^()]*)", _FLAGS)
_NAME = r"""(?:[\w$]+|"[^"]+"|`[^`]+`)"""
_DOTTED = rf"{_NAME}(?:\s*\.\s*{_NAME})*"
_SHOWN_TABLE = re.compile(
    rf"\b(?:table(?!\s+status\b)|view|(?:columns|fields|index|indexes|keys)\s+(?:from|in)"
    rf"(?:\s+table)?|(?:stats|statistics|histogram|partitions|tblproperties)"
    rf"(?:\s+(?:for|from|on))?(?:\s+table)?|create(?=\s+{_DOTTED}$))\b\s*({_DOTTED})",
    re.I,
)
_AFTER_IN = re.compile(rf"\bin\b\s*({_DOTTED})", re.I)
_SHOWN_IN_DUCKDB = re.compile(rf"show\s+(?!(?:tables|databases|schemas|all)$)({_DOTTED})$", re.I)
_DESCRIBED_TABLE = re.compile(rf"(?:table\s+)?({_DOTTED})", re.I)
_PLAIN_OPTIONS = words(
    """verbose extended query plan costs settings buffers summary generic_plan format text json
    xml yaml tree traditional true false on off"""
)


def sql_actions(texts: Sequence[str], dialect: str) -> list[Action]:
    """Return the actions of these texts, which share the limits. The generic dialect is ""."""
    if sum(map(len, texts)) > LONGEST:
        return [unfollowed_sql(f"is longer than {LONGEST:,} characters")]
    statements: list[str] = []
    tokens, unread = 0, []
    try:
        for text in texts:
            found, count = split_statements(text, dialect)
            # Each text counts, so that a list of empty ones has a limit too.
            if (tokens := tokens + max(count, 1)) > MOST_TOKENS:
                raise UnreadableError(TOO_MANY_TOKENS)
            statements += found
    except UnreadableError as error:
        unread.append(unfollowed_sql(str(error)))
    reader = Reader(dialect, min(tokens, MOST_TOKENS))
    actions = [*(action for each in statements for action in _followed(each, reader)), *unread]
    return actions if len(actions) <= _MOST_REPEATS else list(distinct(actions))


def _followed(statement: str, reader: Reader) -> list[Action]:
    try:
        return _actions(statement, reader)
    except UnreadableError as error:
        return [unfollowed_sql(str(error))]
    except RecursionError:
        return [unfollowed_sql("is nested too deeply")]


def _action(
    operation: str,
    tables: Sequence[Name],
    dialect: str,
    *,
    read_only: bool,
    functions: Sequence[str] = (),
) -> Action:
    facts = {"operation": operation, **table_facts(tables, dialect), "read_only": read_only}
    return Action("sql", {**facts, "functions": list(functions)})


def _actions(statement: str, reader: Reader) -> list[Action]:
    if explain := _EXPLAIN.fullmatch(statement):
        return _explained(explain["options"], explain["rest"].strip(), reader)
    if show := _SHOW.fullmatch(statement):
        said = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", show["rest"]).lower()))
        if said & ({*KEYWORDS, *BATCH_WORDS, "nextval"} - {"from", "table", "set"}) or (
            ":=" in statement
        ):
            raise UnreadableError("has a form of SHOW that is not understood")
        shown = _shown_tables(statement, reader.dialect)
        tables = [name for text in shown for name in _named(text, reader)]
        return [_action("show", tables, reader.dialect, read_only=True)]
    return _parsed(statement, reader)


def _shown_tables(statement: str, dialect: str) -> list[str]:
    names = _SHOWN_TABLE.findall(statement)
    if dialect == "duckdb":
        names += _SHOWN_IN_DUCKDB.findall(statement)
    if where := re.search(r"\bwhere\b", statement, re.I):
        names += _AFTER_IN.findall(statement, where.end())  # ClickHouse's `x IN t`
    return names


def _explained(options: str, rest: str, reader: Reader) -> list[Action]:
    is_plain = set(re.findall(r"[^\s(),=]+", options.lower())) <= _PLAIN_OPTIONS
    if table := _DESCRIBED_TABLE.fullmatch(rest):
        return [_action("describe", _named(table[1], reader), reader.dialect, read_only=is_plain)]
    first, *others = _parsed(rest, reader)
    # EXPLAIN ANALYZE runs its statement, so a rule on that operation must see it.
    is_run = not is_plain and first.facts["operation"] != "select"
    facts = {
        "operation": first.facts["operation"] if is_run else "explain",
        "read_only": is_plain and first.facts["read_only"],
    }
    return [replace(first, facts={**first.facts, **facts}), *others]


def _named(name: str, reader: Reader) -> list[Name]:
    return table_names(reader.parse(f"SELECT 1 FROM {name}"))


def _parsed(statement: str, reader: Reader) -> list[Action]:
    is_replace = _REPLACE.match(statement)
    parsed = reader.parse(f"INSERT{statement[7:]}" if is_replace else statement)
    verb = re.split(r"\W", statement, maxsplit=1)[0].lower()
    operations = writes.changes(parsed)
    if is_replace:
        operations = ["replace"]
    elif isinstance(parsed.root, writes.QUERIES):
        operations = operations or ["select"]
    elif not isinstance(parsed.root, writes.STATEMENTS):
        raise UnreadableError("has a statement of a kind that is not understood")
    elif not isinstance(parsed.root, writes.CHANGES):
        operations.insert(0, verb)
    tables = table_names(parsed)
    functions = writes.unknown_functions(parsed, tables)
    hidden = writes.hidden_reach(parsed, functions)
    read_only = not functions and not hidden and writes.is_plain_query(parsed)
    actions = [
        _action(operation, tables, reader.dialect, read_only=read_only, functions=functions)
        for operation in operations
    ]
    return [*actions, unfollowed_sql(hidden)] if hidden else actions
