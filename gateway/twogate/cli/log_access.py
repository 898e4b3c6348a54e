"""Finding and opening the log, for the commands that read it."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, redirect_stderr, suppress
from pathlib import Path

from twogate.config.load import load_place, load_settings
from twogate.errors import GatewayError, UsageError
from twogate.masking import learn_settings
from twogate_audit.errors import AuditError
from twogate_audit.log.place import Place
from twogate_audit.stores.store import Store


def place_of(config: Path | None) -> Place:
    """Return where the state lives, and learn the config's secrets so that output is masked."""
    # The log must be readable under a broken config. Warnings are for whoever starts a gateway.
    with suppress(UsageError), redirect_stderr(io.StringIO()):
        learn_settings(load_settings(config, starts_servers=False))
    return load_place(config)


@contextmanager
def failing_as(failure: str) -> Iterator[None]:
    """Turn a fault of the log into a GatewayError whose message starts with `failure`."""
    try:
        yield
    except AuditError as error:
        raise GatewayError(f"{failure}: {error}") from error


@contextmanager
def reading_log(place: Place) -> Iterator[Store | None]:
    """Open the log, or yield None if there is none. This never creates one."""
    with failing_as("the log cannot be read"):
        store = place.existing()
        with nullcontext() if store is None else closing(store):
            yield store
