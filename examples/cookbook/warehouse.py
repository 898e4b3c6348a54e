"""A small MCP server that runs SQL on a made-up database. It knows nothing of Twogate."""

import sqlite3
from contextlib import closing
from typing import Any

from mcp.server.mcpserver import MCPServer

TABLES = """
CREATE TABLE orders (id TEXT, total REAL);
CREATE TABLE salaries (name TEXT, amount REAL);
INSERT INTO orders VALUES ('A-1042', 49), ('B-2077', 180);
"""

server = MCPServer("warehouse", log_level="WARNING")


@server.tool()
def query(sql: str) -> list[Any]:
    """Run one statement. The database starts afresh for each."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(TABLES)
        return database.execute(sql).fetchall()


if __name__ == "__main__":
    server.run()
