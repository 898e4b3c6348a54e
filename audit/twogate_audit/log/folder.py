"""The private folder that holds a log's database, its keys and its latest checkpoint."""

import errno
import os
import stat
import sys
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from twogate_audit.atomic import atomic_write
from twogate_audit.errors import IntegrityError, StorageError, file_errors
from twogate_audit.log.checkpoints import Signer, Verifier
from twogate_audit.log.keys import Handover

_SHARE_THE_KEYS = (
    ". Every replica needs this log's signing.key, verifier.key and fingerprint.key:"
    " put them in a folder, and name it as `state.keys`"
)


class Folder:
    """The files of a log. A writer must hold the store's write lock, so processes never race."""

    def __init__(self, path: Path, keys: Path | None = None, server: str | None = None) -> None:
        self.path = path = path.absolute()
        self.keys = keys = (keys or path).absolute()
        self.server = server
        """The PostgreSQL database that has the log, fit to show. None if `database` has it."""
        self.marker = path / "postgresql"
        self.database = path / "log.sqlite"
        self.checkpoint = path / "checkpoint"
        self.signing_key = keys / "signing.key"
        self.next_key = keys / "signing.key.next"
        self.verifier_key = keys / "verifier.key"
        self.fingerprint_key = keys / "fingerprint.key"

    def make_private(self) -> None:
        """Make the folders, or close the state folder to others. Refuses one that is shared."""
        with file_errors(self.path):
            if self.path.is_file():
                raise NotADirectoryError(errno.ENOTDIR, "it is not a folder")
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if sys.platform != "win32":
                status = self.path.stat()
                if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
                    raise StorageError(
                        f"{self.path} is shared or belongs to another user, so it cannot hold keys"
                    )
                if status.st_mode & 0o077:
                    self.path.chmod(0o700)
        # One that exists is left as it is: it may be a mount, which another user owns.
        if not os.path.isdir(self.keys):
            with file_errors(self.keys):
                self.keys.mkdir(mode=0o700, parents=True, exist_ok=True)

    def mark(self) -> None:
        """Remember that the log is on a server, so that no command starts another one here."""
        if self.server and self.read(self.marker) != f"{self.server}\n":
            self.write(self.marker, f"{self.server}\n")

    def read(self, file: Path) -> str | None:
        with file_errors(file), suppress(FileNotFoundError):
            return file.read_bytes().decode(errors="replace")
        return None

    def write(self, file: Path, text: str) -> None:
        """Replace a file durably, and all at once."""
        with file_errors(file):
            with atomic_write(file, draft_name=f"{file.name}.draft") as draft:
                draft.write(text.encode())
            self._sync(file.parent)

    def _sync(self, folder: Path) -> None:
        if sys.platform != "win32":
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def verifier(self) -> Verifier | None:
        text = self.read(self.verifier_key)
        return None if text is None else Verifier.parse(text, str(self.verifier_key))

    def signer(self, handover: Handover | None, *, may_create: bool = False) -> Signer:
        """Return the key in use after the log's last hand-over.

        A rotation that was cut short is completed if it was committed, and else undone.
        """
        self._finish_rotation(handover)
        key = self._private_key(self.signing_key)
        if key is None:
            if not may_create:
                raise IntegrityError(
                    f"{self.signing_key} is missing, but the log has been signed{self.key_advice}"
                )
            key = self._new_key(self.signing_key)
        origin = f"twogate/{sha256(key.public_key().public_bytes_raw()).hexdigest()[:16]}"
        signer, published = Signer(handover.new.name if handover else origin, key), self.verifier()
        if handover and signer.verifier != handover.new:
            raise IntegrityError(
                f"{self.signing_key} is not the key that record {handover.size} hands the log to"
                f"{self.key_advice}"
            )
        if published is None or (handover and published == handover.old):
            self.write(self.verifier_key, f"{signer.verifier}\n")
        elif published.public_key != signer.verifier.public_key:
            raise IntegrityError(f"{self.verifier_key} does not belong to {self.signing_key}")
        elif published != signer.verifier:
            raise IntegrityError(
                f"{self.server or self.database} is from before the key was rotated, or is not"
                " this key's log; name the right log, or restore the keys of its time"
            )
        return signer

    @property
    def key_advice(self) -> str:
        """What to add to a message about a missing or wrong key."""
        return _SHARE_THE_KEYS if self.server else ""

    def refuse_other_log(self, signer: Signer, checkpoint: str) -> None:
        if checkpoint.partition("\n")[0] != signer.verifier.name:
            raise IntegrityError(
                f"{self.signing_key} is not the key of the log in {self.server}{self.key_advice}"
            )

    def next_signer(self, origin: str) -> Signer:
        """Make the next key. It is on disk before any record names it."""
        if not os.access(self.keys, os.W_OK):
            raise StorageError(
                f"{self.keys} is read-only. Rotate the key with a writable copy of it as"
                " `state.keys`, then give that copy's files to every replica"
            )
        return Signer(origin, self._new_key(self.next_key))

    def _finish_rotation(self, handover: Handover | None) -> None:
        if (key := self._private_key(self.next_key)) is None:
            return
        with file_errors(self.signing_key), ExitStack() as stack:
            if not handover or key.public_key().public_bytes_raw() != handover.new.public_key:
                self.next_key.unlink()
                return
            # Held open, so that it is wiped only once its successor is safely in its place.
            wipes = sys.platform != "win32" and os.access(self.signing_key, os.W_OK)
            old = stack.enter_context(self.signing_key.open("r+b", buffering=0)) if wipes else None
            self.next_key.replace(self.signing_key)
            self._sync(self.keys)
            if old and not (status := os.fstat(old.fileno())).st_nlink:
                old.write(bytes(status.st_size))
                os.fsync(old.fileno())

    def _new_key(self, file: Path) -> Ed25519PrivateKey:
        if not os.access(self.keys, os.W_OK):
            raise StorageError(
                f"{self.keys} is read-only and has no key; make the keys with `twogate state init`"
            )
        from cryptography.hazmat.primitives import serialization

        key = Ed25519PrivateKey.generate()
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        self.write(file, pem.decode())
        return key

    def _private_key(self, file: Path) -> Ed25519PrivateKey | None:
        if (text := self.read(file)) is None:
            return None
        from cryptography.hazmat.primitives import serialization  # slow, and no reader needs it

        try:
            key = serialization.load_pem_private_key(text.encode(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise IntegrityError(f"{file} is not an Ed25519 private key")
        return key
