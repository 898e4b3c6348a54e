"""How the rights of the role in use differ from those of a gateway."""

from contextlib import closing

from twogate_audit.stores.postgres.connection import Server
from twogate_audit.stores.store import SUMMARY_TABLES, Transaction

_APPENDS = ("SELECT", "INSERT")
_NEEDED = {
    **dict.fromkeys(("records", "payloads", "checkpoints", "handovers"), _APPENDS),
    **dict.fromkeys(("parts", "part_uses"), _APPENDS),
    **dict.fromkeys(("kept", *SUMMARY_TABLES), (*_APPENDS, "UPDATE", "DELETE")),
    "version": ("SELECT",),
}
_RIGHTS = (*_APPENDS, "UPDATE", "DELETE", "TRUNCATE", "TRIGGER")
_HAS = "SELECT 1 WHERE has_table_privilege(?::text, ?::text)"
_OWNS = """
    SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'twogate'
    AND (pg_has_role(relowner, 'MEMBER') OR pg_has_role(nspowner, 'MEMBER'))
"""


def differences(transaction: Transaction) -> tuple[list[str], list[str]]:
    """Return the rights that the role lacks, and those that it has beyond need."""
    lacking: list[str] = []
    extra: list[str] = []
    for table, needed in _NEEDED.items():
        for right in _RIGHTS:
            if bool(transaction.first(_HAS, table, right)) != (right in needed):
                (lacking if right in needed else extra).append(f"{right} on {table}")
    return lacking, ["the rights of the tables' owner"] if transaction.first(_OWNS) else extra


def asks_for_password(url: str) -> bool:
    """Return whether the server wanted a password for this connection."""
    server = Server(url)
    try:
        with closing(server.connect()) as connection:
            return connection.pgconn.used_password
    finally:
        server.closed.set()
