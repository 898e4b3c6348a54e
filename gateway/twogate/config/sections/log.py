"""The `state` and `audit` sections: where the log is kept, and where its checkpoints go."""

import glob
import os
import re
from collections.abc import Iterator, Mapping

from twogate.config.sections.network import private_url
from twogate.config.settings import AuditSettings, Destination, Profile, Receiver, StateSettings
from twogate.config.values import Value
from twogate_audit.stores.postgres.url import is_url, passwords

_PASSWORD = re.compile(r":[^@/]+@|password=[^&]")
_STAKE = "whoever has the database's password can approve calls and make tokens"


def read_state(section: Value) -> StateSettings:
    return section.read_as(StateSettings, database=_database, keys=Value.path)


def files_with_password(section: Value) -> Iterator[str]:
    """A pattern of `secrets` for each config in which the database's password is written."""
    for layer in filter(None, (section, section.under)):
        value = layer.entries().get("database")
        if value and value.is_text and _PASSWORD.search(value.without_variables()):
            from twogate.config.tracked_files import is_tracked

            if is_tracked(value.file.resolve()):
                value.fail(
                    "this holds a password, and git tracks the file or could not be asked, so an"
                    f" agent may read it there; {_STAKE}. Change the password, write"
                    " ${TWOGATE_DATABASE} here, and set that variable to the URL"
                )
            yield f"./{glob.escape(value.file.name)}"


def refuse_password_in_sandbox(section: Value, profiles: Mapping[str, Profile]) -> None:
    """Raise ConfigError if a profile lets in a variable that holds the database's password."""
    if (value := section.entries().get("database")) is None or value.is_null:
        return
    known = passwords(_database(value))
    names = [
        name
        for name, text in value.variables().items()
        if text in known or (known and _PASSWORD.search(text))
    ]
    if not known and os.environ.get("PGPASSWORD"):
        names.append("PGPASSWORD")
    for name in names:
        for profile in profiles.values():
            if name in profile.env:
                value.fail(
                    f"the profile {profile.name!r} lets {name} into its sandbox, and {_STAKE}."
                    " Keep the URL in a variable that no `env` names, such as TWOGATE_DATABASE"
                )


def _database(value: Value) -> str:
    if not is_url(url := value.word().strip()):
        # Not quoted, since it may hold a password.
        value.fail(
            "expected a URL such as postgresql://USER:PASSWORD@HOST/NAME,"
            " with %40 for an @ in the password and %2F for a /"
        )
    return url


def read_audit(section: Value) -> AuditSettings:
    return section.read_as(AuditSettings, publish=_destinations, every=_interval)


def _destinations(value: Value) -> tuple[Destination, ...]:
    return tuple(dict.fromkeys(value.each(_destination)))


def _destination(value: Value) -> Destination:
    if value.is_text:
        return Receiver(private_url(value)) if "://" in value.text() else value.path()
    return value.read_as(Receiver, url=private_url, token=_token)


def _token(value: Value) -> str:
    token = value.word().strip()
    if not (token.isascii() and token.isprintable()):
        value.fail("the token holds a character that cannot be sent in a header")
    return token


def _interval(value: Value) -> float:
    if not 1 <= (seconds := value.duration()) <= 86400:
        value.expected("a duration from 1s to 1d")
    return seconds
