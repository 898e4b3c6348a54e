"""Twogate's failures, divided by who can mend them."""

from pathlib import Path


class TwogateError(Exception):
    """A failure whose message is fit to show as it is."""


class UsageError(TwogateError):
    """The user asked for something that cannot be done. Exit status 2."""


class ForbiddenError(UsageError):
    """It can be done, but not by this user."""


class ConfigError(UsageError):
    """A config or policy file does not load."""

    def __init__(self, cause: str, file: Path | str | None = None, line: int | None = None) -> None:
        place = ":".join(str(part) for part in (file, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)
        self.cause, self.file, self.line = cause, file, line


class InputError(TwogateError):
    """The caller sent something malformed: `invalid_input`."""


class GatewayError(TwogateError):
    """Twogate could not decide, record or isolate: `gateway_error`."""


class LoginError(GatewayError):
    """A remote server's request got no OAuth token that it takes, so the server did not run it."""


class LoginRequiredError(LoginError):
    """A person must sign in to one of these servers."""

    def __init__(self, *servers: str) -> None:
        names = " or ".join(map(repr, servers))
        super().__init__(f"the server {names} needs a sign-in (see `twogate login`)")
        self.servers = servers


class TokenError(TwogateError):
    """A bearer token opens nothing."""
