"""Finding and opening the log, for the commands that read it."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from twogate.errors import GatewayError, UsageError
from twogate_audit.errors import AuditError

if TYPE_CHECKING:
    from twogate_audit.log.place import Place
    from twogate_audit.stores.store import Store


def place_of(config: Path | None) -> "Place":
    """Return where the state lives, and learn the config's secrets so that output is masked."""
    from twogate.config.load import load_settings
    from twogate.config.state_location import load_place
    from twogate.masking import learn_settings

    # The log must be readable under a broken config. Warnings are for whoever starts a gateway.
    with suppress(UsageError), redirect_stderr(io.StringIO()):
        learn_settings(load_settings(config, starts_servers=False))
    return load_place(config)


@contextmanager
def reading_log(place: "Place") -> Iterator["Store | None"]:
    """Open the log, or yield None if there is none. This never creates one."""
    try:
        store = place.existing()
        if store is None:
            yield None
        else:
            with closing(store):
                yield store
    except AuditError as error:
        raise GatewayError(f"the log cannot be read: {error}") from error
