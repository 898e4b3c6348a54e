"""Added access in words. It is taken as the log holds it."""

from twogate.model import JsonObject

_PHRASES = {
    "read": "read {}",
    "write": "write {}",
    "hosts": "connect to {}",
    "sockets": "use the socket {}",
    "env": "see the variable {}",
    "credentials": "use the credential {}, without seeing it",
    "registries": "download packages from {}",
    "fetch": "fetch from {}, with your credentials",
    "push": "push to {}, with your credentials",
    "requests": "do this: {}",
    "unobserved": "use {}, with the observer off. No block is then reported, and a hostile "
    "command could briefly make a protected file that is absent, change an outside file through a "
    "hard link, read a secret that is saved meanwhile, or reach a socket in a folder that it reads",
}
_EVERY = {"hosts": "any public host", "registries": "your package registries"}


def access_phrases(access: JsonObject) -> list[str]:
    """Return a phrase for each thing, with none left out or cut short."""
    return [
        _PHRASES[key].format(_EVERY.get(key, thing) if thing == "*" else thing)
        for key, things in access.items()
        for thing in things
    ]
