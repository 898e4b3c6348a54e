"""The well-known database servers, and which arguments of their tools are SQL."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec

from twogate.config.settings import Server


class SqlArgument(msgspec.Struct, frozen=True):
    name: str
    dialect: str
    before: str = ""
    """What the server puts before the value to make a statement of it."""


_MYSQL_SAMPLE = SqlArgument("table_name", "mysql", before="SELECT * FROM ")


def _tools(dialect: str, **tools: str) -> dict[str, SqlArgument]:
    return {tool: SqlArgument(argument, dialect) for tool, argument in tools.items()}


_KNOWN: Mapping[str, Mapping[str, SqlArgument]] = {
    # A key lists the names of a server's package, program, image and host. A tool's is a pattern.
    # Where several packages share a name, it has the tools of them all.
    "server-postgres|mcp/postgres": _tools("postgres", query="sql"),
    "postgres-mcp": _tools(
        "postgres",
        execute_sql="sql",
        explain_query="sql",
        analyze_query_indexes="queries",
        run_query="sql",
    ),
    "mcp-server-supabase|mcp.supabase.com": _tools(
        "postgres", execute_sql="query", apply_migration="query"
    ),
    "mcp-server-neon|mcp.neon.tech": _tools(
        "postgres",
        run_sql="sql",
        run_sql_transaction="sqlStatements",
        explain_sql_statement="sql",
        prepare_database_migration="migrationSql",
        prepare_query_tuning="sql",
        complete_query_tuning="suggestedSqlStatements",
    ),
    "mcp-server-sqlite|mcp/sqlite": _tools(
        "sqlite",
        read_query="query",
        write_query="query",
        create_table="query",
        query="sql",
        execute="sql",
        transaction="statements",
    ),
    "mcp-server-mysql": _tools("mysql", mysql_query="sql"),
    "mysql-mcp-server": {
        **_tools("mysql", execute_sql="query", execute_query="query", run_query="sql"),
        "get_table_sample": _MYSQL_SAMPLE,
    },
    "mcp-clickhouse|mcp/clickhouse": _tools(
        "clickhouse", run_query="query", run_select_query="query", run_chdb_select_query="query"
    ),
    "mcp-server-motherduck": _tools("duckdb", execute_query="sql", query="query"),
    "mcp-server-bigquery": {"execute-query": SqlArgument("query", "bigquery")},
    "mcp-bigquery-server": _tools("bigquery", query="sql"),
    "redshift-mcp-server": _tools("redshift", execute_query="sql"),
    "mcp-snowflake-server": _tools(
        "snowflake", read_query="query", write_query="query", create_table="query"
    ),
    "snowflake-labs-mcp|mcp-server-snowflake": _tools("snowflake", run_snowflake_query="statement"),
    # It serves several databases, and adds a source's id to the name where it has more than one.
    "dbhub": {"(execute|explain)_sql(_.+)?": SqlArgument("sql", "")},
}


class KnownSql:
    """The SQL arguments of one server, if its command line or its URL shows what it is."""

    def __init__(self, server: Server) -> None:
        words = (server.command, *server.args, urlsplit(server.url).hostname or "")
        line = " ".join(words).lower().replace("_", "-")
        self._tools = {
            tool: argument
            for names, tools in _KNOWN.items()
            if any(name in line for name in names.split("|"))
            for tool, argument in tools.items()
        }

    def argument(self, tool: str) -> SqlArgument | None:
        """Return the SQL argument of a tool, by the server's own name for it."""
        return next(
            (found for name, found in self._tools.items() if re.fullmatch(name, tool)), None
        )
