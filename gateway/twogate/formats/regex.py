"""Regular expressions in RE2, whose time is linear in the length of the text."""

from typing import Any


def compile_re2(pattern: bytes, *, latin1: bool = False, **settings: object) -> Any:
    """Compile a pattern, with `settings` as in `re2.Options`. Raises ValueError for a bad one."""
    import re2  # here, so that a process that matches nothing starts sooner

    options = re2.Options()
    options.log_errors = False
    if latin1:
        options.encoding = re2.Options.Encoding.LATIN1
    for name, value in settings.items():
        setattr(options, name, value)
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ValueError(f"invalid pattern: {cause}") from None
