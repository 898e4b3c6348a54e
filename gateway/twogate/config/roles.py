"""What an argument of a tool can be, besides data."""

from typing import Literal, TypeAlias, get_args

ArgumentRole: TypeAlias = Literal[
    "read",
    "write",
    "url",
    "command",
    "sql",
    "sql:bigquery",
    "sql:clickhouse",
    "sql:databricks",
    "sql:duckdb",
    "sql:mysql",
    "sql:oracle",
    "sql:postgres",
    "sql:redshift",
    "sql:snowflake",
    "sql:sqlite",
    "sql:trino",
    "sql:tsql",
]
"""What follows `sql:` is sqlglot's name for a dialect."""

ARGUMENT_ROLES: tuple[str, ...] = get_args(ArgumentRole)
