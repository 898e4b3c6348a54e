"""The rights that a gateway's role needs: granting them, and comparing a role's with them."""

from contextlib import closing

from twogate_audit.errors import StorageError
from twogate_audit.stores.postgres.connection import Server
from twogate_audit.stores.store import SUMMARY_TABLES, Transaction

_APPENDS = ("SELECT", "INSERT")
_APPEND_ONLY = ("records", "payloads", "checkpoints", "handovers", "parts", "part_uses")
_NEEDED = {
    **dict.fromkeys(_APPEND_ONLY, _APPENDS),
    **dict.fromkeys(("kept", *SUMMARY_TABLES), (*_APPENDS, "UPDATE", "DELETE")),
    "version": ("SELECT",),
}
_RIGHTS = (*_APPENDS, "UPDATE", "DELETE", "TRUNCATE", "TRIGGER")
_HAS = "SELECT 1 WHERE has_table_privilege(?::name, ?::text, ?::text)"
_OWNS = """
    SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'twogate'
    AND (pg_has_role(?, relowner, 'MEMBER') OR pg_has_role(?, nspowner, 'MEMBER'))
"""


def grant(transaction: Transaction, role: str) -> None:
    """Give a role just what a gateway needs. Erasing payloads is left to the owner."""
    quoted = "SELECT quote_ident(rolname) FROM pg_roles WHERE rolname::text = ?"
    if (found := transaction.first(quoted, role)) is None or "?" in role:
        raise StorageError(f"there is no role {role!r}; make it with CREATE ROLE … LOGIN")
    if transaction.first(_OWNS, role, role):
        raise StorageError(f"the role {role!r} owns the log or is a superuser; name another one")
    (name,) = found
    transaction.run(f"REVOKE ALL ON {', '.join(_NEEDED)} FROM {name}")
    transaction.run(f"REVOKE ALL ON SCHEMA twogate FROM {name}")
    transaction.run(f"GRANT USAGE ON SCHEMA twogate TO {name}")
    for table, needed in _NEEDED.items():
        transaction.run(f"GRANT {', '.join(needed)} ON {table} TO {name}")
    for table in _APPEND_ONLY:
        if transaction.first(_HAS, role, table, "UPDATE, DELETE, TRUNCATE, TRIGGER"):
            raise StorageError(
                f"the role {role!r} may change {table} through PUBLIC or another role; revoke that"
            )
    # A role that may not grant is only warned by PostgreSQL.
    if not transaction.first(_HAS, role, "records", "INSERT"):
        raise StorageError("only the role that owns the log can give rights to it")


def differences(transaction: Transaction) -> tuple[list[str], list[str]]:
    """Return the rights that the role in use lacks, and those that it has beyond need."""
    (role,) = transaction.first("SELECT current_user") or (None,)
    lacking: list[str] = []
    extra: list[str] = []
    for table, needed in _NEEDED.items():
        for right in _RIGHTS:
            if bool(transaction.first(_HAS, role, table, right)) != (right in needed):
                (lacking if right in needed else extra).append(f"{right} on {table}")
    is_owner = transaction.first(_OWNS, role, role)
    return lacking, ["the rights of the tables' owner"] if is_owner else extra


def asks_for_password(url: str) -> bool:
    """Return whether the server wanted a password for this connection."""
    server = Server(url)
    try:
        with closing(server.connect()) as connection:
            return connection.pgconn.used_password
    finally:
        server.closed.set()
