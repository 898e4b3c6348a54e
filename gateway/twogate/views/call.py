"""A call in words."""

CHECKED_BY = {
    "os-uid": "their account on the gateway's machine",
    "os-user": "their account on the gateway's machine",
    "token": "a token of the gateway",
    "oidc": "an identity provider",
    "agent-prompt": "nothing: whoever sat at the agent",
}
"""What vouches for an approver, by the first word of a record's `authenticated`."""


def confinement(profile: str | None, enforced: bool | None) -> str:
    """A profile's name, and whether a sandbox enforced it."""
    return f"{profile or 'none'} ({'enforced' if enforced else 'not enforced'})"
