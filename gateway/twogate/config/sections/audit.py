"""The `audit` section."""

from twogate.config.sections.network import private_url
from twogate.config.settings import AuditSettings, Destination, Receiver
from twogate.config.values import Value


def read_audit(section: Value) -> AuditSettings:
    return AuditSettings(**section.fields({"publish": _destinations, "every": _interval}))


def _destinations(value: Value) -> tuple[Destination, ...]:
    return tuple(dict.fromkeys(value.each(_destination)))


def _destination(value: Value) -> Destination:
    if value.is_text:
        return Receiver(private_url(value)) if "://" in value.text() else value.path()
    return Receiver(**value.fields({"url": private_url, "token": _token}, required=["url"]))


def _token(value: Value) -> str:
    token = value.word().strip()
    if not (token.isascii() and token.isprintable()):
        value.fail("the token holds a character that cannot be sent in a header")
    return token


def _interval(value: Value) -> float:
    if not 1 <= (seconds := value.duration()) <= 86400:
        value.expected("a duration from 1s to 1d")
    return seconds
