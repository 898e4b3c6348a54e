"""From the filters that a reviewer typed to a selection, for commands and the API alike."""

from datetime import tzinfo

from twogate.errors import UsageError
from twogate.formats.text import nearest
from twogate.model import Decision, Status
from twogate_audit import times
from twogate_audit.read.selection import Selection

CHOICES = {
    "decision": [str(decision) for decision in Decision],
    "status": [*map(str, Status), "running", "not_started"],
}


def zone_of(tz: str | None) -> tzinfo | None:
    """Return the time zone with this name, or None for the machine's. Raises `UsageError`."""
    try:
        return times.zone_named(tz)
    except ValueError as error:
        raise UsageError(str(error)) from error


def selection_of(
    since: str | None, until: str | None, tz: str | None, **names: str | None
) -> Selection:
    """Return the selection that these filters describe. Raises `UsageError` for a bad one."""
    zone = zone_of(tz)
    for key, choices in CHOICES.items():
        if (word := names.get(key)) is not None and word not in choices:
            guess = f"did you mean {near!r}? " if (near := nearest(word, choices)) else ""
            raise UsageError(f"{word!r} is not a {key}; {guess}(one of {', '.join(choices)})")
    try:
        start = None if since is None else times.moment(since, zone)
        end = None if until is None else times.moment(until, zone, end=True)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if start and end and start >= end:
        raise UsageError(
            f"the period is empty: it begins at {times.local(start, zone)}"
            f" and ends at {times.local(end, zone)}"
        )
    return Selection(start, end, **names)
