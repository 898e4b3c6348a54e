"""One mistake, and where it is."""

from collections.abc import Iterable
from dataclasses import dataclass

from twogate.formats.text import nearest
from twogate.workbench.lint.values import Place

_MOST_LISTED = 12
_ELSEWHERE = {
    **dict.fromkeys(("arguments", "parameters", "params", "tool_input"), "args"),
    **dict.fromkeys(("user", "subject", "caller"), "principal"),
}
"""The names that other systems give to parts of the input."""


@dataclass(frozen=True)
class Finding:
    file: str
    line: int | None
    code: str
    message: str
    nearest: str | None = None


def finding(place: Place, code: str, message: str, close: str | None = None) -> Finding:
    return Finding(str(place.module.source.origin), place.line, code, message, close)


def misspelling(place: Place, code: str, cause: str, name: str, choices: Iterable[str]) -> Finding:
    """Return a finding that suggests the nearest of `choices`, or else lists them."""
    names = list(dict.fromkeys(choices))
    meant = _ELSEWHERE[name] if _ELSEWHERE.get(name) in names else None
    if close := meant or nearest(name, names) or _containing(name, names):
        return finding(place, code, f"{cause}; did you mean `{close}`?", close)
    more = ", …" if len(names) > _MOST_LISTED else ""
    listed = f"; choose from {', '.join(names[:_MOST_LISTED])}{more}" if names else ""
    return finding(place, code, cause + listed)


def _containing(name: str, names: list[str]) -> str | None:
    """Find a name with more or fewer words, such as `file_path` for `path`."""
    words = set(name.casefold().split("_"))
    close = [one for one in names if words < (own := set(one.split("_"))) or own < words]
    return close[0] if len(close) == 1 and close[0] != name else None
