"""Secrets that open nothing. They are put together here, so that no scanner takes them for real."""

import base64
import hashlib
import textwrap


def noise(length, seed="a"):
    text = base64.b64encode(hashlib.shake_128(seed.encode()).digest(2 * length)).decode()
    return text.replace("+", "").replace("/", "")[:length]


GIVEN = "orders/" + noise(12, "given") + '+"é ' + noise(8, "more")
PLAIN = noise(28, "plain")
GITHUB = "gh" + "p_" + noise(36)
KEY_LINES = textwrap.wrap(noise(64 * 5 + 12, "key"), 64)
KEY = "\n".join(
    ("-----BEGIN RSA PRIV" + "ATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----")
)


def stored(site):
    """Every byte of the state folder."""
    return b"".join(path.read_bytes() for path in site.state.rglob("*") if path.is_file())
