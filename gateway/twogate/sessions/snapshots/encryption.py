"""Encrypts stored contents, since any file may hold a token and undo needs every byte."""

import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from twogate.errors import GatewayError
from twogate_audit.errors import AuditError
from twogate_audit.log.folder import Folder

KEY_NAME = "snapshots.key"
_NONCE_BYTES = 12
ADDED_BYTES = _NONCE_BYTES + 16
"""The nonce and the tag."""


class Cipher:
    """AES-GCM, with the key in the state folder."""

    def __init__(self, state_dir: Path, *, may_create: bool) -> None:
        """With `may_create`, the caller must hold the write lock of `snapshots.sqlite`."""
        folder = Folder(state_dir)
        file = folder.path / KEY_NAME
        try:
            if (text := folder.read(file)) is None and may_create:
                folder.write(file, text := AESGCM.generate_key(256).hex())
            self._cipher = AESGCM(bytes.fromhex(text or ""))
        except ValueError as error:
            raise GatewayError(
                f"{file} is missing or damaged. Restore it, or delete it and the snapshots"
            ) from error
        except AuditError as error:
            raise GatewayError(f"snapshots cannot be kept: {error}") from error

    def encrypt(self, body: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, body, None)

    def decrypt(self, encrypted: bytes) -> bytes | None:
        """Return the content, or None if it is damaged or has another key."""
        try:
            return self._cipher.decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return None
