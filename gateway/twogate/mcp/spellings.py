"""The other ways in which servers write a number or a flag, and which an official SDK takes."""

import contextlib

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def whole(value: object) -> object:
    """Return `7.0` and `7e0` as 7, which JSON does not tell apart, and all else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_number(value: object) -> object:
    """Do as `whole`, also for an integer that is written as text."""
    if isinstance(value, str) and len(value) < 32:
        with contextlib.suppress(ValueError):
            return number if isinstance(number := whole(float(value)), int) else value
    return whole(value)


def is_exact(value: object) -> bool:
    """Tell whether JavaScript takes the value for an integer."""
    return type(value) is int and abs(value) < 2**53


def as_flag(value: object) -> bool | None:
    """Return what the Python SDK reads as a boolean, or None."""
    return _FLAGS.get(str(whole(value)).lower()) if isinstance(value, str | int | float) else None
