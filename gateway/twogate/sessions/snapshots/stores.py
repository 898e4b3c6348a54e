"""Opens the stores. Each workspace has its own, so a stalled writer holds up no other project.

At version 1, `snapshots.sqlite` held them all. It stays, empty, to state the format's version.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from twogate.sessions.snapshots.encryption import KEY_NAME, Cipher
from twogate.sessions.snapshots.store import SnapshotStore


def open_store(state_dir: Path, workspace: bytes) -> SnapshotStore:
    """Open or create a workspace's store, migrating the shared one of version 1 first."""
    _prepare(state_dir)
    return SnapshotStore(state_dir, SnapshotStore.file(state_dir, workspace))


def stores_with(state_dir: Path, session: str) -> Iterator[SnapshotStore]:
    """Yield the stores that hold spans of a session, without waiting. The caller closes each."""
    if SnapshotStore.file(state_dir).exists():
        _prepare(state_dir)
    for file in SnapshotStore.files(state_dir):
        store = SnapshotStore(state_dir, file)
        if store.spans("session = ? LIMIT 1", session):
            yield store
        else:
            store.close()


def _prepare(state_dir: Path) -> None:
    with closing(SnapshotStore(state_dir)) as shared:
        if not (state_dir / KEY_NAME).exists():
            with shared.writing():
                Cipher(state_dir, may_create=not any(_have_contents(state_dir)))
        if shared.spans("1 LIMIT 1"):
            _divide(state_dir, shared)


def _have_contents(state_dir: Path) -> Iterator[bool]:
    for file in SnapshotStore.files(state_dir):
        with closing(SnapshotStore(state_dir, file)) as store:
            yield bool(store.run("SELECT 1 FROM contents LIMIT 1"))


def _divide(state_dir: Path, shared: SnapshotStore) -> None:
    """Split the shared store by workspace. If interrupted, the next process starts again."""
    # The file is cut down to nothing, so its pages need not be overwritten first.
    shared.run("PRAGMA secure_delete = OFF")
    with shared.writing():
        for (workspace,) in shared.run("SELECT DISTINCT workspace FROM spans"):
            spans = shared.spans("workspace = ? ORDER BY rowid", workspace)
            with (
                closing(SnapshotStore(state_dir, SnapshotStore.file(state_dir, workspace))) as own,
                own.writing(),
            ):
                for digest in shared.needed_by(spans):
                    for row in shared.run("SELECT * FROM contents WHERE digest = ?", digest):
                        own.run("INSERT OR IGNORE INTO contents VALUES (?, ?)", *row)
                for span in spans:
                    own.add(span)
        shared.run("DELETE FROM spans; DELETE FROM contents; PRAGMA incremental_vacuum")
    with shared.writing():
        pass  # this empties the journal that the first replayed
