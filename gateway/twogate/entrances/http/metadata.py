"""What tells a client where to get a token, and for what (RFC 9728).

Each MCP path is a resource of its own, since a client compares `resource` with the URL that it was
given. The rest of the service goes by its origin.
"""

from urllib.parse import urlsplit

from twogate.config.settings import OidcSettings
from twogate.model import JsonObject

MCP_PATHS = ("/mcp", "/mcp/")
METADATA = "/.well-known/oauth-protected-resource"
METADATA_PATHS = (METADATA, *(METADATA + path for path in MCP_PATHS))
_ENTRA_ID = (
    *(".microsoftonline.com", ".microsoftonline.us", ".microsoftonline.cn"),
    *(".ciamlogin.com", ".windows.net"),
)


def document(oidc: OidcSettings | None, origin: str, path: str) -> JsonObject:
    """Return the metadata that is published at `path`."""
    about: JsonObject = {
        "resource": origin + path.removeprefix(METADATA),
        "bearer_methods_supported": ["header"],
    }
    if oidc:
        about["authorization_servers"] = [oidc.issuer]
    if scopes := _scopes(oidc):
        about["scopes_supported"] = list(scopes)
    return about


def challenge(oidc: OidcSettings | None, origin: str, path: str) -> str:
    """Return the `WWW-Authenticate` header for a request to `path`."""
    header = f'Bearer resource_metadata="{origin}{METADATA}{path if path in MCP_PATHS else ""}"'
    return f'{header}, scope="{" ".join(scopes)}"' if (scopes := _scopes(oidc)) else header


def other_audiences(oidc: OidcSettings | None, origin: str, path: str) -> list[str]:
    """Return the audiences that a token may have at `path`, besides the configured one.

    A provider may make the audience from the `resource` that a client asks for (RFC 8707). So
    where the audience is this service's origin, the MCP endpoint also takes its own URL.
    """
    is_own = oidc is not None and oidc.audience.removesuffix("/") == origin
    return [origin + each for each in MCP_PATHS] if is_own and path in MCP_PATHS else []


def _scopes(oidc: OidcSettings | None) -> tuple[str, ...]:
    """Return the scopes that a client is to ask for."""
    if oidc is None:
        return ()
    if oidc.scopes is not None:
        return oidc.scopes
    if (urlsplit(oidc.issuer).hostname or "").endswith(_ENTRA_ID):
        # It refuses a request without a scope, and the scope is what chooses the audience.
        return (f"{oidc.audience}/.default",)
    return ()
