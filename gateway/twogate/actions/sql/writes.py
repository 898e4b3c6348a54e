"""Tells what in a statement could write, and what could reach a table that it does not name."""

import re
from collections.abc import Iterator

from sqlglot import exp

from twogate.actions.sql.functions import (
    TABLE_FUNCTIONS,
    TAKE_A_FUNCTION,
    hides_tables,
    is_harmless,
)
from twogate.actions.sql.lexer import words
from twogate.actions.sql.parsing import Parsed
from twogate.actions.sql.tables import Name, written

QUERIES = (exp.Query, exp.Values, exp.Pivot, exp.Summarize)
CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
STATEMENTS = (
    *CHANGES,
    *(exp.Create, exp.Alter, exp.Drop, exp.TruncateTable, exp.Comment, exp.Grant, exp.Revoke),
    *(exp.Copy, exp.Analyze, exp.Pragma, exp.Set, exp.Use, exp.Attach, exp.Detach),
    *(exp.Transaction, exp.Commit, exp.Rollback),
)
"""What is understood besides a query. None of it is read-only."""

# sqlglot's modules of expressions and clauses. Its others hold definitions and changes.
_QUERY_MODULES = frozenset(
    f"sqlglot.expressions.{name}"
    for name in words("aggregate array core datatypes functions json math query string temporal")
)
_ALSO_IN_QUERIES = (exp.Summarize, exp.Comprehension, exp.CharacterSet)
_MAY_WRITE = (exp.Into, exp.Lock, exp.LockingStatement, exp.Operator, exp.QueryOption)
_RECORD_FIELDS = words("key value ordinality id type atom parent fullkey path index seq this")
"""The columns of the harmless table functions."""
_NEVER_A_COLUMN = re.compile(r"nextval|pg_\w+|lo_import|ts_stat", re.I)
_SQLITE_FUNCTIONS = re.compile(r"pragma_\w+|sqlite_db(?:page|data)")
"""They are named like tables, with no parentheses."""
_PLAIN_OBJECTS = frozenset(("TABLE", "VIEW", "INDEX", "SEQUENCE", "TYPE"))
_PLAIN_PROPERTIES = (
    *(exp.TemporaryProperty, exp.UnloggedProperty, exp.MaterializedProperty, exp.StrictProperty),
    *(exp.LikeProperty, exp.InheritsProperty, exp.PartitionedByProperty, exp.OnCommitProperty),
    *(exp.PartitionedOfProperty, exp.WithDataProperty, exp.CharacterSetProperty),
    *(exp.CollateProperty, exp.AutoIncrementProperty, exp.SchemaCommentProperty),
)
_PLAIN_ENGINES = ("innodb", "myisam", "memory", "mergetree", "replacingmergetree")


def changes(parsed: Parsed) -> list[str]:
    """Return which of `insert`, `update`, `delete` and `merge` it does, the outermost first."""
    found = (node for node in parsed.nodes if isinstance(node, CHANGES))
    return list(dict.fromkeys(node.key for node in found if not isinstance(node.parent, exp.When)))


def unknown_functions(parsed: Parsed, tables: list[Name]) -> list[str]:
    """Return the functions that it may call, and that are not known to be harmless."""
    names = (name[-1].name.lower() for name in tables)
    in_sqlite = filter(_SQLITE_FUNCTIONS.fullmatch, names)
    called = {*parsed.called, *_called_as_fields(parsed), *_passed_by_name(parsed), *in_sqlite}
    unknown = {name for name in called if not is_harmless(name, parsed.dialect)}
    # After FROM, a harmless function's name may stand for something else.
    sources = (node.this for node in parsed.nodes if isinstance(node, exp.Table))
    unknown |= {
        one.name.lower() for one in sources if isinstance(one, exp.Anonymous)
    } - TABLE_FUNCTIONS
    return sorted(unknown)


def is_plain_query(parsed: Parsed) -> bool:
    """Whether it is a query with no clause that writes, locks or sets. Its calls are apart."""
    return isinstance(parsed.root, QUERIES) and all(map(_is_plain, parsed.nodes))


def _is_plain(node: exp.Expr) -> bool:
    if isinstance(node, exp.QueryOption) and isinstance(node.parent, exp.ForClause):
        return True  # FOR XML, FOR JSON
    if isinstance(node, _MAY_WRITE) or node.args.get("settings"):
        return False
    if isinstance(node, exp.WithTableHint):
        return all(hint.name.lower() in ("nolock", "readuncommitted") for hint in node.expressions)
    if isinstance(node, exp.PropertyEQ) or (
        isinstance(node, exp.EQ) and isinstance(node.parent, exp.Select)
    ):
        return not isinstance(node.this, exp.Parameter | exp.SessionParameter)  # SELECT @a := 1
    return type(node).__module__ in _QUERY_MODULES or isinstance(node, _ALSO_IN_QUERIES)


def _called_as_fields(parsed: Parsed) -> set[str]:
    """Return the calls without parentheses: `s.nextval`, and PostgreSQL's `(x).f` for `f(x)`."""
    columns = [node for node in parsed.nodes if isinstance(node, exp.Column) and node.table]
    dotted = [node.expression for node in parsed.nodes if isinstance(node, exp.Dot)]
    fields = {written(node) for node in dotted if isinstance(node, exp.Identifier)}
    qualified = {*fields, *(column.name.lower() for column in columns)}
    called = set(filter(_NEVER_A_COLUMN.fullmatch, qualified))
    if parsed.dialect not in ("", "postgres", "redshift"):
        return called
    declared = _function_aliases(parsed)
    for column in columns:
        own = declared.get(None, declared.get(column.table.lower()))
        if own is not None and not column.is_star and written(column.this) not in own:
            fields.add(written(column.this))
    return called | (fields - _RECORD_FIELDS)


def _passed_by_name(parsed: Parsed) -> Iterator[str]:
    """Yield the functions that ClickHouse is given to apply: `* APPLY(f)`, `arrayMap(f, a)`."""
    for node in parsed.nodes:
        if isinstance(node, exp.Apply):
            yield node.expression.name.lower()
        elif isinstance(node, exp.Anonymous) and node.name.lower() in TAKE_A_FUNCTION:
            first, *arrays = node.expressions or [node]
            if arrays and isinstance(first := first.unnest(), exp.Column):
                yield first.name.lower()


def _function_aliases(parsed: Parsed) -> dict[str | None, set[str]]:
    """Return the known columns of each function in FROM, by its alias. None stands for any alias.

    Such an alias may stand for a plain value, and any other name after it is then a function.
    """
    declared: dict[str | None, set[str]] = {}
    for node in parsed.nodes:
        is_source = isinstance(node, exp.Table | exp.Lateral) and node.arg_key != "rows_from"
        function = node.this if is_source else node
        is_unnest = isinstance(function, exp.Unnest)
        if not is_unnest and (not is_source or isinstance(function, exp.Identifier | exp.Query)):
            continue
        key: str | None = "unnest" if is_unnest else None
        own: set[str] = set()
        if (alias := node.args.get("alias")) and alias.this:
            names = (name.find(exp.Identifier) for name in alias.columns or [alias.this])
            key, own = alias.name.lower(), set(map(written, filter(None, names)))
            own |= {written(at)} if isinstance(at := node.args.get("offset"), exp.Expr) else set()
        elif isinstance(function, exp.Anonymous):
            key = function.name.lower()
        declared[key] = declared.get(key, own) & own
    return declared


def hidden_reach(parsed: Parsed, functions: list[str]) -> str | None:
    """Say why it may reach tables that it does not name, in words that complete "the SQL …"."""
    for name in filter(hides_tables, functions):
        return f"calls {name}, which reaches whatever its arguments name"
    root = parsed.root
    kind = str(root.args.get("kind") or "TABLE").upper()
    if isinstance(root, exp.Create | exp.Drop | exp.Alter | exp.Grant | exp.Revoke):
        is_new_schema = isinstance(root, exp.Create) and kind == "SCHEMA"
        if kind not in _PLAIN_OBJECTS and not (is_new_schema and not root.args.get("clone")):
            return f"acts on a {kind.lower()}, which may reach any table"
    if isinstance(root, exp.TruncateTable) and root.args.get("is_database"):
        return "empties a whole database"
    if isinstance(root, exp.Analyze) and not root.find(exp.Table):
        return "analyses every table"
    for node in parsed.nodes:
        is_cascade = node.args.get("cascade") or str(node.args.get("option")).upper() == "CASCADE"
        if is_cascade and isinstance(node, exp.Drop | exp.TruncateTable):
            return "cascades to what it does not name"
        if isinstance(node, exp.Properties) and not all(map(_is_plain_property, node.expressions)):
            return "defines an object with options that may reach other tables"
        if parsed.dialect in ("", "clickhouse") and _may_set_a_query(node, parsed.dialect):
            return "gives a setting a text that may be run as SQL"
    return None


def _may_set_a_query(node: exp.Expr, dialect: str) -> bool:
    """ClickHouse has settings such as `additional_result_filter = 'a IN (SELECT …)'`."""
    given = node.args.get("settings")
    settings: list[exp.Expr] = [given] if isinstance(given, exp.Expr) else given or []
    if isinstance(node, exp.SetItem) and (dialect or "filter" in node.sql().lower()):
        settings = [node]
    values = (value for one in settings for value in one.find_all(exp.Literal))
    return any(value.is_string and not re.fullmatch(r"[\w,./]*", value.name) for value in values)


def _is_plain_property(node: exp.Expr) -> bool:
    if isinstance(node, exp.EngineProperty):
        return node.this.name.lower() in _PLAIN_ENGINES
    return isinstance(node, (*_PLAIN_PROPERTIES, exp.Order, exp.SequenceProperties))
