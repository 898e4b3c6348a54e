"""The stand-in that a sandbox gets for a credential, and its exchange for the value in headers."""

import base64
import hashlib
import re
from collections.abc import Iterator

from twogate.config.settings import Credential
from twogate.isolation.network.exchange import Headers

_BASIC = re.compile(r"(?i)(basic +)([A-Za-z0-9+/]+)=*")
# No server looks for a credential in these, and it may store them or act on them.
_PLAIN = re.compile(
    r"(?i)user-agent|referer|origin|from|via|link|slug|location|destination|(accept|content|if|sec)"
    r"(-.*)?|access-control-.*|x-(request|correlation)-id|idempotency-key|x-.*-meta-.*"
)


def placeholder_of(credential: Credential) -> str:
    """It is no secret, and never changes, so a program may store it."""
    return f"twogate-placeholder-{hashlib.sha256(credential.name.encode()).hexdigest()[:12]}"


def _opened(value: str) -> tuple[str, str]:
    """Return `Basic ` and what it encodes, or else nothing and the value itself."""
    if (basic := _BASIC.fullmatch(value)) and len(basic[2]) % 4 != 1:
        return basic[1], base64.b64decode(basic[2] + "==").decode("latin-1")
    return "", value


def _places(headers: Headers, placeholder: str) -> Iterator[int]:
    for at, (name, value) in enumerate(headers):
        if not _PLAIN.fullmatch(name) and placeholder in _opened(value)[1]:
            yield at


def is_in(headers: Headers, credential: Credential) -> bool:
    return any(True for _ in _places(headers, placeholder_of(credential)))


def swap(headers: Headers, credential: Credential, value: str) -> None:
    """Put the value in the placeholder's place."""
    placeholder = placeholder_of(credential)
    for at in list(_places(headers, placeholder)):
        name, given = headers.items[at]
        scheme, text = _opened(given)
        text = text.replace(placeholder, value)
        if scheme:
            text = scheme + base64.b64encode(text.encode("latin-1")).decode()
        headers.items[at] = name, text
