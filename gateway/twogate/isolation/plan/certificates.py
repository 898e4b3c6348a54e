"""Finds the certificate files that variables name, so that a sandbox can show them.

An agent may be able to set a variable, as where it loads the project's `.env`. So a name proves
nothing: a file is shown only while it holds certificates and no secret.
"""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator, Mapping

from twogate.isolation import plan_inputs
from twogate.isolation.paths import opened, within_any
from twogate.isolation.secrets import Secrets
from twogate.masking import finder

_NAME = re.compile(r"(?i)cert|ssl|tls|trust|(^|_)ca(s|file|info|path|dir|root|bundle)?(_|$)")
_ENDING = re.compile(r"\.(pem|crt|cer|cert|der|ca-bundle|r?\d+)\Z")
_BLOCK = re.compile(
    rb"-----BEGIN ((?:TRUSTED |X509 )?CERTIFICATE|X509 CRL)-----[A-Za-z0-9+/=\s]+-----END \1-----"
)
_COMMENT = re.compile(rb"^\s*#.*", re.M)
_ALWAYS_SHOWN = ("/etc", "/usr")
_MOST_NAMED, _MOST_IN_FOLDER, _LARGEST = 32, 1000, 8 << 20


def named_by(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the paths that may be certificates, or folders of them."""
    for name, value in env.items():
        if value.startswith("/") and (_NAME.search(name) or value.endswith((".pem", ".crt"))):
            yield from filter(os.path.isabs, value.split(os.pathsep)[:_MOST_NAMED])


def certificates_at(path: str, secrets: Secrets) -> Iterator[str]:
    """Yield this file or this folder's files, if they are certificates. A key stays out."""
    if within_any(path, _ALWAYS_SHOWN) and within_any(os.path.realpath(path), _ALWAYS_SHOWN):
        return
    files = [plan_inputs.note_path(path)]
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(plan_inputs.note_listing(path)))[:_MOST_IN_FOLDER]
        files = [os.path.join(path, name) for name in names]
    for file in files:
        with contextlib.suppress(OSError):
            found, real = os.stat(file), os.path.realpath(file)
            is_hidden = secrets.covers(real) and not real.endswith(".pem")
            if is_hidden or not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
                continue
            if _is_certificate(real, found.st_ino, found.st_ctime_ns):
                yield file


@functools.lru_cache(maxsize=4 * _MOST_IN_FOLDER)
def _is_certificate(path: str, *_version: int) -> bool:
    with opened(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW) as file:
        content = os.read(file, _LARGEST)
    if content.startswith(b"\x30\x82"):
        return _is_der_certificate(content)
    rest, count = _BLOCK.subn(b"", content)
    if not count or b"-----BEGIN" in rest or b"PRIVATE KEY" in rest or finder.current().spans(rest):
        return False
    # Bundles describe each certificate in words. So might a config file that has one inline.
    return bool(_ENDING.search(path)) or not _COMMENT.sub(b"", rest).strip()


def _is_der_certificate(content: bytes) -> bool:
    from cryptography import x509

    try:
        x509.load_der_x509_certificate(content)
    except (ValueError, x509.InvalidVersion):
        return False
    return True
