"""The `state` section."""

import glob
import os
import re
from collections.abc import Iterator, Mapping

from twogate.config.settings import Profile, StateSettings
from twogate.config.values import Value
from twogate_audit.stores.postgres.url import is_url, passwords

_PASSWORD = re.compile(r":[^@/]+@|password=[^&]")
_STAKE = "whoever has the database's password can approve calls and make tokens"


def read_state(section: Value) -> StateSettings:
    return StateSettings(**section.fields({"database": _database, "keys": Value.path}))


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
