"""The `approvals` section."""

import base64
import binascii
from urllib.parse import urlsplit

from twogate.config.settings import ApprovalSettings, Webhook
from twogate.config.values import Value


def read_approvals(section: Value) -> ApprovalSettings:
    readers = {
        "wait": Value.duration,
        "expires": Value.time_limit,
        "webhook": _webhook,
        "elicit": Value.flag,
    }
    return ApprovalSettings(**section.fields(readers))


def _webhook(section: Value) -> Webhook:
    keys = section.fields({"url": private_url, "secret": signing_secret})
    for key in ("url", "secret"):
        if key not in keys:
            section.fail(f"`{key}` is missing")
    return Webhook(**keys)


def private_url(value: Value) -> str:
    """One that is not quoted back, since its path may be all that guards it."""
    text = value.word().strip()
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or not text.isprintable():
        value.fail("expected an http or https URL")
    return text


def signing_secret(value: Value) -> bytes:
    text = value.word().strip()
    if not text.startswith("whsec_"):
        return text.encode()
    try:
        return base64.b64decode(text.removeprefix("whsec_"), validate=True)
    except binascii.Error:
        value.fail("what follows whsec_ is not base64")
