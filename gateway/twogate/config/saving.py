"""Changing a file that a person keeps, so that only the change shows."""

import codecs
import os
import shutil
import tempfile
from pathlib import Path

from twogate.errors import UsageError
from twogate.text import sniff_encoding


def save_text(path: Path, text: str) -> None:
    """Replace a file whole or not at all, keeping its encoding, line ends, mode and links."""
    real = Path(os.path.realpath(path))
    try:
        old = real.read_bytes() if real.exists() else None
        real.parent.mkdir(parents=True, exist_ok=True)
        if old is None:
            with real.open("xb") as file:
                file.write(text.encode())
            return
        handle, draft = tempfile.mkstemp(dir=real.parent, prefix=f".{real.name}.")
        try:
            with open(handle, "wb") as file:
                file.write(_encoded_like(old, text))
                file.flush()
                os.fsync(handle)
            shutil.copymode(real, draft)
            _copy_owner(real, draft)
            os.replace(draft, real)
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error


def _encoded_like(old: bytes, text: str) -> bytes:
    encoding = sniff_encoding(old)
    if "\r\n" in old.decode(encoding, "replace"):
        text = text.replace("\n", "\r\n")
    if old.startswith(codecs.BOM_UTF16_BE):
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(encoding)


def _copy_owner(source: Path, target: str) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        owner = source.stat()
        os.chown(target, owner.st_uid, owner.st_gid)
