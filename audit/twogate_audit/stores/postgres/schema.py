"""The log's tables in PostgreSQL and a gateway's rights to them, and checks on both."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from twogate_audit.errors import StorageError
from twogate_audit.stores.store import SUMMARY_TABLES, Step, Transaction, drop_summary

_TEXT = 'text COLLATE "C"'
_INDEXED = ("id", "call_id", "started", "approval_id", "binding", "expires", "sources", "session")
_TABLES = {
    "records": (
        *("seq bigint", "body bytea NOT NULL", "node bytea NOT NULL", f"type {_TEXT} NOT NULL"),
        *(f"{name} {_TEXT}" for name in (*_INDEXED[:4], "approval", *_INDEXED[4:], "late")),
    ),
    "payloads": ("seq bigint", "salt bytea NOT NULL", "body bytea NOT NULL"),
    "checkpoints": ("size bigint", f"note {_TEXT} NOT NULL"),
    "handovers": ("size bigint", f"note {_TEXT} NOT NULL"),
    "kept": (f"kind {_TEXT}", f"name {_TEXT}", f"value {_TEXT} NOT NULL"),
    "version": ("steps bigint",),
}
_PART_TABLES = {
    "parts": (f"digest {_TEXT}", "body bytea NOT NULL"),
    "part_uses": ("seq bigint", f"digest {_TEXT}"),
}
_SUMMARY_TABLES = {
    "summary_counts": (
        *(f"kind {_TEXT}", "grain bigint", f"period {_TEXT}", f"name {_TEXT}", f"detail {_TEXT}"),
        "amount bigint NOT NULL",
    ),
    "summary_bitmaps": (f"field {_TEXT}", f"name {_TEXT}", "block bigint", "bits bytea NOT NULL"),
    "summary_sessions": (f"session {_TEXT}", "last_seq bigint NOT NULL"),
}
_ALL_TABLES = _TABLES | _PART_TABLES | _SUMMARY_TABLES
_KEYS = {"records": "seq", "payloads": "seq", "checkpoints": "size", "handovers": "size"}
"""The tables whose rows must be added in the order of their key."""
PRIMARY_KEYS = _KEYS | {
    "kept": "kind, name",
    "version": "steps",
    "parts": "digest",
    "part_uses": "seq, digest",
    "summary_counts": "kind, grain, period, name, detail",
    "summary_bitmaps": "field, name, block",
    "summary_sessions": "session",
}
_SUMMARY_INDEXES = {
    "bitmaps_of_block": "ON summary_bitmaps USING btree (block)",
    "sessions_by_recency": "ON summary_sessions USING btree (last_seq)",
}
_PART_INDEXES = {"uses_of_part": "ON part_uses USING btree (digest)"}
_INDEXES = {
    f"by_{name}": f"ON records USING btree ({name}, seq) WHERE ({name} IS NOT NULL)"
    for name in (*_INDEXED, "late")
} | {"by_erasure": "ON records USING btree (seq) WHERE (type = 'erasure'::text)"}
_REFUSE = "RAISE EXCEPTION 'the log is append-only';"
_MISPLACED = {
    table: f"NEW.{key} <= (SELECT max({key}) FROM twogate.{table})" for table, key in _KEYS.items()
} | {"records": "NEW.seq <> coalesce((SELECT max(seq) FROM twogate.records) + 1, 0)"}
_FUNCTIONS = {"refuse": f"BEGIN {_REFUSE} END"} | {
    f"{table}_in_order": f"BEGIN IF {test} THEN {_REFUSE} END IF; RETURN NEW; END"
    for table, test in _MISPLACED.items()
}
_REFUSING = "BEFORE {} ON {} FOR EACH STATEMENT EXECUTE FUNCTION refuse()"
_TRIGGERS = {
    f"{table}_insert": f"BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {table}_in_order()"
    for table in _KEYS
} | {
    f"{table}_{change.lower()}": _REFUSING.format(change, table)
    for table in _KEYS
    for change in ("UPDATE", "DELETE", "TRUNCATE")
    if (table, change) != ("payloads", "DELETE")
}
_PART_TRIGGERS = {
    f"{table}_{change.lower()}": _REFUSING.format(change, table)
    for table in _PART_TABLES
    for change in ("UPDATE", "TRUNCATE")
}
_PATH = "search_path=pg_catalog, pg_temp"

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


def _make(transaction: Transaction) -> None:
    # An administrator may have made it for a role that may make none.
    if not transaction.first("SELECT 1 FROM pg_namespace WHERE nspname = 'twogate'"):
        transaction.run("CREATE SCHEMA twogate")
    for name, body in _FUNCTIONS.items():
        head = f"CREATE FUNCTION twogate.{name}() RETURNS trigger LANGUAGE plpgsql SET {_PATH}"
        transaction.run(f"{head} AS $${body}$$")
    _create(transaction, _TABLES, _INDEXES, _TRIGGERS)
    transaction.run("INSERT INTO version VALUES (0)")


def _add_parts(transaction: Transaction) -> None:
    """Add the tables of parts. Each role gets the rights to them that it has to `payloads`."""
    _create(transaction, _PART_TABLES, _PART_INDEXES, _PART_TRIGGERS)
    _copy_rights(transaction, "payloads", _PART_TABLES)


def _add_summary(transaction: Transaction) -> None:
    """Add the summary's tables. Each role gets the rights to them that it has to `kept`."""
    _create(transaction, _SUMMARY_TABLES, _SUMMARY_INDEXES, {})
    _copy_rights(transaction, "kept", _SUMMARY_TABLES)


def remake_lost_summary(transaction: Transaction) -> None:
    """Make the summary's tables again, empty, if one is gone. Only their owner can."""
    found = transaction.rows("SELECT tablename::text FROM pg_tables WHERE schemaname = 'twogate'")
    if _SUMMARY_TABLES.keys() - {name for (name,) in found}:
        drop_summary(transaction)
        _add_summary(transaction)


def _copy_rights(transaction: Transaction, source: str, tables: Iterable[str]) -> None:
    rights = f"""
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = 'twogate.{source}'::regclass
    """
    for right, role in list(transaction.rows(rights)):
        transaction.run(f"GRANT {right} ON {', '.join(tables)} TO {role}")


def _create(
    transaction: Transaction,
    tables: Mapping[str, Sequence[str]],
    indexes: dict[str, str],
    triggers: dict[str, str],
) -> None:
    for table, columns in tables.items():
        key = f"PRIMARY KEY ({PRIMARY_KEYS[table]})"
        transaction.run(f"CREATE TABLE twogate.{table} ({', '.join(columns)}, {key})")
        # Statistics would keep samples of erased payloads, and make plans depend on the data.
        unsampled = (f"ALTER {column.split()[0]} SET STATISTICS 0" for column in columns)
        transaction.run(f"ALTER TABLE {table} {', '.join(unsampled)}")
    for name, index in indexes.items():
        transaction.run(f"CREATE INDEX {name} {index}")
    for name, trigger in triggers.items():
        transaction.run(f"CREATE TRIGGER {name} {trigger}")


STEPS: tuple[Step, ...] = (_make, _add_parts, _add_summary)


def _as_made() -> Iterator[tuple[str, str, str]]:
    """Yield the kind, name and definition of all that the steps make, as `_FOUND` gives them."""
    for name, columns in _ALL_TABLES.items():
        yield "table", name, ", ".join(column.removesuffix(" NOT NULL") for column in columns)
    for table, key in PRIMARY_KEYS.items():
        name = f"{table}_pkey"
        yield "index", name, f"CREATE UNIQUE INDEX {name} ON {table} USING btree ({key})"
    for name, body in _FUNCTIONS.items():
        yield "function", name, f"{_PATH} {body}"
    for name, index in (_INDEXES | _PART_INDEXES | _SUMMARY_INDEXES).items():
        yield "index", name, f"CREATE INDEX {name} {index}"
    for name, trigger in (_TRIGGERS | _PART_TRIGGERS).items():
        yield "trigger", name, f"CREATE TRIGGER {name} {trigger}"


_MADE = {(kind, name): text for kind, name, text in _as_made()}
_DISABLED = "disabled"
_FOUND = f"""
    WITH ours AS (SELECT * FROM pg_class WHERE relnamespace = 'twogate'::regnamespace)
    SELECT 'table', relname::text, CASE
        WHEN relkind <> 'r' OR relpersistence <> 'p' OR relrowsecurity
            OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = ours.oid)
            OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = ours.oid) THEN 'no plain table'
        ELSE (
            SELECT string_agg(concat(attname, ' ', format_type(atttypid, atttypmod),
                ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = ours.oid AND attnum > 0 AND NOT attisdropped
        ) END
    FROM ours WHERE relkind <> 'i'
    UNION ALL SELECT 'index', relname::text, pg_get_indexdef(indexrelid)
    FROM ours JOIN pg_index ON indexrelid = ours.oid WHERE indisvalid
    UNION ALL SELECT 'function', proname::text, concat(array_to_string(proconfig, ';'), ' ', prosrc)
    FROM pg_proc WHERE pronamespace = 'twogate'::regnamespace
    UNION ALL SELECT 'trigger', tgname::text, CASE
        WHEN tgenabled IN ('O', 'A') THEN pg_get_triggerdef(pg_trigger.oid) ELSE '{_DISABLED}' END
    FROM ours JOIN pg_trigger ON tgrelid = ours.oid
"""


def alteration(transaction: Transaction, *, guards: bool) -> str | None:
    """Describe the first thing that is not as it was made. Further tables and indexes do no harm.

    With `guards`, a trigger or function that is missing counts too.
    """
    found = [
        ((kind, name), text.replace(" ON twogate.", " ON "))
        for kind, name, text in transaction.rows(_FOUND)
        if text is not None
    ]
    for (kind, name), text in found:
        ours = _MADE.get((kind, name))
        if text not in (ours, _DISABLED) and (ours or kind == "trigger"):
            return f"its {kind} {name!r} is not as Twogate makes it"
    working = {key for key, text in found if text != _DISABLED}
    for kind, name in _MADE:
        if (kind, name) not in working and (guards or kind in ("table", "index")):
            return f"its {kind} {name!r} is missing or switched off"
    return None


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
