"""Checks an OIDC provider's JWTs against the keys that it publishes."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Sequence
from typing import Any

import httpx2
import jwt

from twogate.config.sections.serve import is_safe_source
from twogate.config.settings import OidcSettings
from twogate.diagnostics import log
from twogate.errors import GatewayError, TokenError
from twogate.formats import http
from twogate.model import JsonObject, Principal, Role

_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_FRESH, _STALE = 300.0, 3600.0
"""Seconds after which keys are fetched again, and after which they no longer serve."""
_PAUSE = 5.0
"""Seconds between fetches, so that made-up key ids cannot flood the provider."""
_CLOCK_SKEW = 30
_JOINED = re.compile(r"\s*[\[{].*|[^=,;]*[,;].*", re.DOTALL)
"""Several names in one string. An LDAP name has commas too, but only after an equals sign."""


class Provider:
    """One OIDC provider, with a cache of its keys."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings, self.issuer = settings, settings.issuer
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched = self._tried = -math.inf
        self._lock = asyncio.Lock()
        self._about: JsonObject = {}

    async def metadata(self) -> JsonObject:
        """Return what the provider says of itself. It is fetched with the keys."""
        with contextlib.suppress(TokenError):  # which is about that key
            await self._key(next(iter(self._keys), None))
        return self._about

    async def authenticate(
        self, token: str, other_audiences: Sequence[str] = ()
    ) -> tuple[Principal, frozenset[Role]]:
        """Return a JWT's principal and roles, or raise TokenError."""
        settings = self._settings
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key.key,
                _ALGORITHMS,
                {"require": ["exp"]},
                audience=[settings.audience, *other_audiences],
                issuer=settings.issuer,
                leeway=_CLOCK_SKEW,
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise TokenError(f"the token is not valid: {error}") from error
        name = _claim(claims, settings.name_claim)
        if not (name and isinstance(name, str)):
            raise TokenError(f"the token has no claim {settings.name_claim!r}")
        groups = _groups(claims, settings.groups_claim)
        roles = (role for role, wanted in settings.roles.items() if {"*", *groups} & {*wanted})
        return Principal(name, groups, valid_until=int(claims["exp"])), frozenset(roles)

    async def _key(self, name: str | None) -> jwt.PyJWK:
        age = time.monotonic() - self._fetched
        # A key that still serves does not wait behind a fetch that someone else has caused.
        if name not in self._keys or age > (_STALE if self._lock.locked() else _FRESH):
            async with self._lock:
                if time.monotonic() - self._tried > _PAUSE:
                    await self._refresh()
        if time.monotonic() - self._fetched > _STALE:
            raise GatewayError(f"the keys of {self.issuer} cannot be fetched")
        if name not in self._keys:
            raise TokenError("the token is signed with a key that its issuer does not publish")
        return self._keys[name]

    async def _refresh(self) -> None:
        try:
            about = await _fetch(f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
            if about["issuer"] != self.issuer:
                raise ValueError(f"it calls itself {about['issuer']!r}")
            published = jwt.PyJWKSet.from_dict(await _fetch(about["jwks_uri"])).keys
        except (httpx2.HTTPError, jwt.PyJWTError, LookupError, TypeError, ValueError) as error:
            log.error("the OIDC provider's keys cannot be fetched", cause=repr(error))
        else:
            signing = [key for key in published if key.public_key_use in ("sig", None)]
            self._keys = {key.key_id: key for key in signing}
            if len(signing) == 1:  # its tokens need not name it
                self._keys[None] = signing[0]
            self._about, self._fetched = about, time.monotonic()
        self._tried = time.monotonic()


async def _fetch(url: str) -> JsonObject:
    if not is_safe_source(url):
        raise ValueError(f"{url} is not https")
    async with http.client(url, timeout=5) as client:
        return dict((await client.get(url)).raise_for_status().json())


def _claim(claims: JsonObject, name: str) -> Any:
    """Return a claim by its name, which may be a URL, or a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for key in name.split("."):
        if value is not None and not isinstance(value, dict):
            raise TokenError(f"the token's claim {name!r} leads through what is not an object")
        value = None if value is None else value.get(key)
    return value


def _groups(claims: JsonObject, name: str) -> tuple[str, ...]:
    """Return the token's groups.

    If they cannot be read, raise TokenError: with no groups, a rule that denies one would not fire.
    """
    listed, elsewhere = _claim(claims, name), claims.get("_claim_names") or {}
    is_flagged = name == "groups" and not listed and claims.get("hasgroups")
    if is_flagged or not isinstance(elsewhere, dict) or {name, name.split(".")[0]} & {*elsewhere}:
        raise TokenError(
            f"the token's groups are unknown: its issuer left the claim {name!r} out, as Entra ID "
            "does for a member of too many groups. Have it send only the groups that are assigned "
            "to this application, or use app roles and set serve.oidc.groups_claim to `roles`"
        )
    if isinstance(listed, str) and name in ("scope", "scp"):
        return tuple(listed.split())
    if isinstance(listed, str) and not _JOINED.fullmatch(listed):
        return (listed,)
    if listed is None or (isinstance(listed, list) and all(isinstance(g, str) for g in listed)):
        return tuple(listed or ())
    raise TokenError(
        f"the token's groups are unknown: its claim {name!r} is neither one name nor a list of "
        "names. Have its issuer send a JSON list of strings, or set serve.oidc.groups_claim to a "
        "claim that is one"
    )
