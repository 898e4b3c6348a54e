"""Finding and opening the log, and in it the project and the session that a command means.

All of a user's projects share one log.
"""

import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, nullcontext, redirect_stderr, suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from twogate.config.load import (
    FILE_NAME,
    current_folder,
    load_place,
    load_settings,
)
from twogate.errors import GatewayError, UsageError
from twogate.masking import learn_settings
from twogate.state import sessions
from twogate.state.history import History, read_history
from twogate_audit.errors import AuditError
from twogate_audit.log.place import Place
from twogate_audit.read.sessions import Session
from twogate_audit.stores.store import Store

SessionArgument = Annotated[
    str, typer.Argument(metavar="ID", help="A session's id, or `last` for this project's newest.")
]
PrincipalOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whose session, if several have this id.")
]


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


@contextmanager
def existing_log(place: Place, if_none: str = "") -> Iterator[Store]:
    """Open the log. If there is none, raise UsageError, with the message `if_none` if given."""
    with reading_log(place) as store:
        if store is None:
            raise UsageError(if_none or f"there is no log in {place}")
        yield store


def find_session(
    store: Store, session_id: str, principal: str | None, config: Path | None
) -> Session:
    """Return the session that a command's ID names, or raise `UsageError`."""
    with store.reading() as transaction:
        means_newest = session_id == sessions.NEWEST
        if not means_newest or sessions.with_id(transaction, session_id, principal):
            return sessions.find(transaction, session_id, principal)
        among = sessions.with_id(transaction, None, principal)
        is_here = project_of(config, {session.workspace for session in among})
        if found := sessions.newest(transaction, among, is_here):
            return found
    whose = "" if principal is None else f" of {principal!r}"
    raise UsageError(
        f"no session{whose} has worked in this project; see `twogate session list --all`"
    )


@contextmanager
def session_history(
    place: Place, session_id: str, principal: str | None, config: Path | None
) -> Iterator[tuple[Session, History]]:
    """Find a session as `find_session` does, and read its history."""
    if_none = f"no session has the id {session_id!r}: nothing is on record"
    with existing_log(place, if_none) as store:
        session = find_session(store, session_id, principal, config)
        with read_history(store.reading, session.key, store.running.includes) as history:
            yield session, history


def project_of(config: Path | None, workspaces: Collection[str]) -> Callable[[str], bool]:
    """Return a test of whether a workspace is this project's. `workspaces` are those logged."""
    here = current_folder()
    with suppress(UsageError):  # a broken config keeps nobody from the log
        here = load_settings(config, starts_servers=False).workspace
    if top := _top(here):
        return cache(lambda path: Path(path).is_relative_to(top) and _top(Path(path)) == top)
    nearest = next((each for each in _upwards(here) if str(each) in workspaces), here)
    return lambda path: Path(path) == nearest


def _top(folder: Path) -> Path | None:
    """The nearest folder with a config or a repository."""
    marks = (each / name for each in _upwards(folder) for name in (FILE_NAME, ".git"))
    return next((mark.parent for mark in marks if os.path.lexists(mark)), None)


def _upwards(folder: Path) -> list[Path]:
    """The folder and those above it, stopping below the home folder, which holds many projects."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return [folder, *(each for each in folder.parents if not home.is_relative_to(each))]
