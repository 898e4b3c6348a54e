"""Where a log lives. This is the only module that chooses between the stores."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from twogate_audit.errors import StorageError
from twogate_audit.stores.postgres.url import shown

# The config imports this module, so what is slow to import waits until it is used.
if TYPE_CHECKING:
    from twogate_audit.log.folder import Folder
    from twogate_audit.stores.postgres.store import PostgresStore
    from twogate_audit.stores.store import Store


@dataclass(frozen=True)
class Place:
    """A state folder, and any database and folder of keys that the config names beside it."""

    folder: Path
    database: str | None = field(default=None, repr=False)
    """A PostgreSQL URL. None is SQLite, in the folder."""
    keys: Path | None = None
    """The folder of the keys. None is `folder`."""

    @classmethod
    def of(cls, place: "Place | Path") -> "Place":
        return place if isinstance(place, Place) else cls(place)

    def __str__(self) -> str:
        """Name the place, without any password."""
        return shown(self.database) if self.database else str(self.folder)

    @property
    def files(self) -> "Folder":
        from twogate_audit.log.folder import Folder

        return Folder(self.folder, self.keys, shown(self.database) if self.database else None)

    def create(self) -> "Store":
        """Open for writing, making the folder and the tables if need be."""
        self._refuse_second_log()
        (files := self.files).make_private()
        if self.database:
            return postgres_store().create(self.database)
        from twogate_audit.stores.sqlite.store import SqliteStore

        return SqliteStore.create(files.database)

    def existing(self) -> "Store | None":
        """Open for reading. None if no log has been made there."""
        self._refuse_second_log()
        if self.database:
            return postgres_store().existing(self.database)
        from twogate_audit.stores.sqlite.store import SqliteStore

        return SqliteStore.existing(self.files.database)

    def exists(self) -> bool:
        self._refuse_second_log()
        if not self.database:
            return os.path.exists(self.files.database)
        if store := self.existing():
            store.close()
        return store is not None

    def _refuse_second_log(self) -> None:
        files = self.files
        if self.database and os.path.exists(files.database):
            raise StorageError(
                f"{files.path} holds a log of its own, but the config names {self}. Move the log"
                " there with `twogate state move`, or set TWOGATE_STATE_DIR to another folder"
            )
        if not self.database and os.path.exists(files.marker):
            where = (files.read(files.marker) or "").strip()
            raise StorageError(
                f"the log of {files.path} is in {where}. Give the config that has its"
                " `state.database`, with --config or TWOGATE_CONFIG"
            )


def postgres_store() -> "type[PostgresStore]":
    """Import the PostgreSQL store. Raises `StorageError` if its driver is not installed."""
    try:
        from twogate_audit.stores.postgres.store import PostgresStore
    except ImportError as error:
        raise StorageError(
            f"PostgreSQL needs psycopg: pip install 'twogate[postgres]' ({error})"
        ) from error
    return PostgresStore
