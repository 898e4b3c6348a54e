"""Finds the tables that a statement names. In doubt, a name counts as a table."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import msgspec
from sqlglot import exp

from twogate.actions.sql.functions import TABLE_FUNCTIONS
from twogate.actions.sql.lexer import UNREAD, UnreadableError
from twogate.actions.sql.parsing import Parsed

Name: TypeAlias = Sequence[exp.Expr]
"""A table's name in its parts, with the schema first."""

_KEEP_QUOTED_CASE = ("", "postgres", "bigquery", "clickhouse")
_KEEP_UNQUOTED_CASE = ("", "mysql", "bigquery", "clickhouse", "tsql")
"""These may tell `Orders` from `orders`, so one does not stand for the other."""
_LONGEST_IN_POSTGRES = 63
_INDIRECT = "names a table by a variable or an expression"
_ABOUT_A_TABLE = re.compile(r"table_|index_list|foreign_key_|_check", re.I)


class _Scope(msgspec.Struct, frozen=True):
    """The first `visible` queries of a WITH, and those of the ones around it."""

    places: dict[str, int]
    visible: int
    outer: "_Scope | None"

    def has(self, key: str) -> bool:
        is_own = self.places.get(key, self.visible) < self.visible
        return is_own or (self.outer is not None and self.outer.has(key))


def table_facts(names: Sequence[Name], dialect: str) -> dict[str, list[str]]:
    """Return an action's `tables` and `qualified_tables`."""
    bare = {spelling for name in names for spelling in _spellings(name[-1], dialect)}
    whole = {".".join(map(written, name)) for name in names}
    return {"tables": sorted(bare), "qualified_tables": sorted(whole)}


def table_names(parsed: Parsed) -> list[Name]:
    """Return every table's name, less the WITH queries. Raises UnreadableError."""
    names = []
    scopes: dict[int, _Scope | None] = {}
    for node in parsed.nodes:
        scope = scopes.setdefault(id(node), scopes.get(id(node.parent)))
        if isinstance(clause := node.args.get("with_"), exp.With):
            scopes[id(node)] = _enter(clause, scope, scopes, parsed.dialect)
        for name in _names_in(node, parsed.dialect):
            _check(name)
            may_be_query = scope and len(name) == 1 and _is_source(node)
            if not (scope and may_be_query and scope.has(_key(name[0], parsed.dialect))):
                names.append(name)
    return names


def _enter(
    clause: exp.With, outer: _Scope | None, scopes: dict[int, _Scope | None], dialect: str
) -> _Scope:
    """Note in `scopes` what each query of a WITH sees, and return what the statement sees."""
    places: dict[str, int] = {}
    scopes[id(clause)] = outer
    for at, query in enumerate(clause.expressions):
        alias = query.args.get("alias")
        if alias and isinstance(alias.this, exp.Identifier) and not query.args.get("scalar"):
            places.setdefault(_key(alias.this, dialect), at)
        scopes[id(query)] = _Scope(places, at, outer)
        # Before the UNION, some databases take a recursive query's own name for the table.
        is_recursive = clause.args.get("recursive") or dialect in ("sqlite", "tsql")
        body = query.this
        if is_recursive and isinstance(body, exp.Union) and not body.args.get("with_"):
            scopes[id(body.expression)] = _Scope(places, at + 1, outer)
    return _Scope(places, len(clause.expressions), outer)


def _is_source(node: exp.Expr) -> bool:
    """Whether rows are taken from it. The target of a change is a table, whatever WITH defines."""
    is_read = isinstance(node.parent, exp.From | exp.Join) or node.arg_key == "using"
    return isinstance(node, exp.In) or (isinstance(node, exp.Table) and is_read)


def _names_in(node: exp.Expr, dialect: str) -> Iterator[Name]:
    if isinstance(node, exp.Table):
        if isinstance(node.this, exp.Func) and not isinstance(node.this, exp.DynamicIdentifier):
            yield from _with_arguments(node.this)
        elif node.this:
            schema = (node.args.get(key) for key in ("catalog", "db"))
            yield [*(part for part in schema if isinstance(part, exp.Expr)), *_parts(node.this)]
    elif isinstance(node, exp.Lateral | exp.TableFromRows | exp.TableArgument):
        if node.this.is_string:
            raise UnreadableError(_INDIRECT)
        if not isinstance(source := node.this, exp.Func | exp.Query | exp.UDTF | exp.Table):
            yield _parts(source)
    elif isinstance(node, exp.Summarize | exp.Describe) and node.this.is_string:
        yield _parts(node.this)
    elif isinstance(node, exp.In):
        yield from _after_in(node, dialect)
    elif isinstance(node, exp.Comment) and isinstance(node.this, exp.Column):
        yield from filter(None, [node.this.parts[:-1]])
    elif isinstance(node, exp.Pragma) and _ABOUT_A_TABLE.search(node.sql()):
        values = node.find_all(exp.Column, exp.Literal)
        yield from (_parts(value) for value in values if not value.is_number)


def _after_in(node: exp.In, dialect: str) -> Iterator[Name]:
    """Yield the table of `x IN t`, and of ClickHouse's `x IN (t)`."""
    if field := node.args.get("field"):
        yield from _with_arguments(field) if isinstance(field, exp.Anonymous) else [_parts(field)]
    elif dialect == "clickhouse" and len(node.expressions) == 1:
        inner = node.expressions[0].unnest()
        yield from [inner.parts] if isinstance(inner, exp.Column) else ()


def _with_arguments(function: exp.Expr) -> Iterator[Name]:
    """Yield the name of what may be one of SQLite's virtual tables, which take arguments."""
    if not isinstance(function, exp.Anonymous):
        return
    if (name := function.name.lower()) not in TABLE_FUNCTIONS:
        yield _parts(function)
    elif name == "table" and not all(isinstance(a, exp.Anonymous) for a in function.expressions):
        raise UnreadableError(_INDIRECT)


def _parts(node: exp.Expr) -> list[exp.Expr]:
    if isinstance(node, exp.Dot):
        return [*_parts(node.this), *_parts(node.expression)]
    if isinstance(node, exp.Anonymous):
        return [exp.Identifier(this=node.name, quoted=isinstance(node.this, exp.Identifier))]
    if node.is_string:
        return [exp.Identifier(this=node.name, quoted=True)]
    if isinstance(node, exp.Column):
        return [inner for part in node.parts for inner in _parts(part)]
    return [node]


def _check(name: Name) -> None:
    if not all(isinstance(part, exp.Identifier) for part in name):
        raise UnreadableError(_INDIRECT)
    if any(mark in name[-1].name for mark in (UNREAD, "?", "://", "${")):
        raise UnreadableError("names tables by a pattern, a URL or an escape")


def _key(name: exp.Expr, dialect: str) -> str:
    """Return a text that two names share only if the database takes them for the same."""
    if name.args.get("quoted"):
        return f'"{name.name}'
    folds = dialect not in _KEEP_UNQUOTED_CASE and name.name.isascii()
    return name.name.lower() if folds else name.name


def written(name: exp.Expr) -> str:
    """Return a name in lower case, unless it is quoted."""
    return name.name if name.args.get("quoted") else name.name.lower()


def _spellings(name: exp.Expr, dialect: str) -> set[str]:
    """Return a name as it is written, and as the database may take it."""
    text = written(name)
    spellings = {text}
    if dialect in ("", "postgres"):
        spellings.add(text.encode(errors="replace")[:_LONGEST_IN_POSTGRES].decode(errors="ignore"))
    if dialect in ("", "bigquery"):
        spellings.add(text.rpartition(".")[2])  # BigQuery quotes a whole path at once
    if dialect in ("", "bigquery", "databricks", "oracle", "trino"):
        # A database link, a version, a partition or a view of its statistics may follow it.
        spellings |= {re.split("[@$]", spelling)[0] for spelling in spellings} - {""}
    if dialect in ("", "tsql"):
        spellings.add(text.rstrip(" "))
    if dialect not in _KEEP_QUOTED_CASE:
        spellings |= {spelling.lower() for spelling in spellings}
    return spellings
