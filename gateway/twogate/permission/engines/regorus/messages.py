"""Reduces Regorus's error text to a file, a line and a cause."""

import re
from collections.abc import Mapping, Sequence

from twogate.errors import ConfigError
from twogate.formats.text import shorten, visible
from twogate.permission.engines.regorus import USE_OPA
from twogate.permission.rego.checks import CONVERT
from twogate.permission.rego.syntax import Source

_REPORT = re.compile(r"^--> (.+):(\d+):\d+\n.*\n.*\n.*\nerror: ?(.*)", re.MULTILINE)
_EXTENSION = re.compile(r"extension '(.+?)' raises Python error: \w+: ")
_OLD_SYNTAX = re.compile(r"`(if|contains)` keyword is required")
_NAMELESS = ("amount", "calculate", "fail", "integer", "template", "timestamp")
_RENAMED = re.compile(r"(?<=\w)__[0-9]+_\b")
_LIMITATION = re.compile(
    r"internal error|destructuring|unhashable|not (yet )?(supported|implemented)"
)


def _name_function(found: re.Match[str]) -> str:
    name = found[1].removeprefix("twogate_")
    return "" if name in _NAMELESS else f"`{name}`: "


def explain(
    text: str, sources: Mapping[str, Source], lines: Mapping[str, Sequence[int]]
) -> ConfigError:
    """Return the error in the user's terms. `lines` maps each rewritten line to its original."""
    reports = _REPORT.findall(text)
    causes = [cause for _, _, cause in reports if cause.strip()] or [" ".join(text.split())]
    cause = visible(shorten(_EXTENSION.sub(_name_function, causes[-1]), 300))
    cause = _RENAMED.sub("", cause) if lines else cause
    if "else cannot be used with set rules" in cause:
        cause = f"{cause}, nor a second body; repeat the rule's head"
    if _LIMITATION.search(cause):
        cause = f"{cause}. {USE_OPA}"
    if _OLD_SYNTAX.search(text):
        cause = f"{cause}. {CONVERT}"
    for name, number, _ in reversed(reports):
        if name in sources:
            known = lines.get(name)
            line = known[min(int(number), len(known)) - 1] if known else int(number)
            return ConfigError(cause, sources[name].origin, line)
    return ConfigError(cause)
