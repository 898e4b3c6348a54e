"""Real actions of SQL, for the tests that list every field."""

from pathlib import Path

from twogate.actions.argument_roles import MappedArguments
from twogate.config.settings import Server
from twogate.model import Tool


def sample_sql_actions():
    mapped = MappedArguments(Server("db", "mcp-server-postgres", Path("/")), None)
    return mapped.intent(Tool("query", {"name": "query"}, "db"), {"sql": "TABLE t; DO ''"}).actions
