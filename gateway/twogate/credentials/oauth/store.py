"""The SDK's `OAuthStore`, in the state. It masks each token, and records each sign-in.

The SDK keeps its lock in the value itself. So with an atomic swap, one process refreshes a token,
and all others that share the state wait for the new one.
"""

from mcp.client.oauth import StoredTokens, StoreKey
from pydantic import ValidationError

from twogate.masking import finder
from twogate.model import JsonObject
from twogate.state import State
from twogate.state.server_logins import LOGIN, PART, Account, Change, Vault


class Store:
    """Holds the values of one account."""

    def __init__(self, state: State, account: Account, by: JsonObject | None = None) -> None:
        """`by` says who is signing in or out. A store without it only refreshes."""
        self.vault, self._account, self._by = Vault(state), account, by
        self._masked: str | None = None

    async def get(self, key: StoreKey, /) -> str | None:
        value = await self.vault.get(*self._place(key))
        self._mask(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        self._mask(key, value)
        change = self._change(_parsed(expected), _parsed(value)) if key.kind == "tokens" else None
        return await self.vault.swap(*self._place(key), expected, value, ttl, change)

    def _place(self, key: StoreKey) -> tuple[str, str]:
        return (LOGIN, self._account.key) if key.kind == "tokens" else (PART, str(key))

    def _mask(self, key: StoreKey, value: str | None) -> None:
        if value == self._masked or key.kind not in ("tokens", "grant_tokens"):
            return
        self._masked = value
        if (stored := _parsed(value)) and (tokens := stored.tokens):
            secret = tokens.client and tokens.client.client_secret
            held = (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), secret)
            texts = {finder.encoded(each) for each in held if isinstance(each, str)}
            finder.learn_renewed(self._account.key, "oauth-token", texts)

    def _change(self, old: StoredTokens | None, new: StoredTokens | None) -> Change | None:
        if new is None:
            return Change("server_signed_out", self._account, self._by or {})
        before, after = old and old.tokens, new.tokens
        if self._by and after and (not before or before.issued_at != after.issued_at):
            granted = {"issuer": after.authorization_server.issuer, "scopes": list(after.scopes)}
            return Change("server_signed_in", self._account, self._by | granted)
        if old and new.failure and (old.status.state, new.status.state) == _ENDED:
            return Change("server_sign_in_ended", self._account, {"cause": new.failure.message})
        return None


_ENDED = ("authorized", "expired")


def _parsed(value: str | None) -> StoredTokens | None:
    try:
        return None if value is None else StoredTokens.model_validate_json(value)
    except ValidationError:  # which the SDK reports, and takes for no value
        return None
