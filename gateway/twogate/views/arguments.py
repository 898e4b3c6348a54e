"""A call's arguments in a few words."""

from twogate.formats.text import shorten
from twogate.model import JsonObject

# A search's pattern comes before its path, since most searches of a session share the path.
_MOST_TELLING_FIRST = ("command", "pattern", "path", "file_path", "url", "uri", "query")


def arguments_summary(arguments: JsonObject, most: int = 200) -> str:
    """The argument that best tells a call from others in a list, or else all of them.

    It leaves things out, so nobody may be asked to approve a call on this alone.
    """
    for key in _MOST_TELLING_FIRST:
        if (value := arguments.get(key)) and isinstance(value, str):
            return shorten(value, most)
    return shorten(", ".join(f"{key}={value!r}" for key, value in arguments.items()), most)
