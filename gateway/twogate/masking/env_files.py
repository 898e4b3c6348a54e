"""Masks the values of the `.env` files that one command may load.

Those that look like secrets are learnt for good. The rest, such as a database's name, are masked
in that command's output alone, since they would spoil every later text that held them.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from twogate.masking import known_values as known
from twogate.masking.finder import SHORTEST, encoded

_NAME = re.compile(r"\.env(\.[^/]*)?")
_SETTING = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.-]{0,63})[ \t]*=[ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|`([^`]*)`|([^\n]*))""",
    re.M | re.S | re.A,
)
_LARGEST = 1 << 20


def is_env_file(path: str) -> bool:
    return _NAME.fullmatch(os.path.basename(path)) is not None and os.path.isfile(path)


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Yield each name with each value that some loader would give it. They differ in details."""
    for name, double, single, backticks, bare in _SETTING.findall(text):
        raw = double or single or backticks or bare
        values = [raw, raw.replace("\\n", "\n"), re.sub(r"\\(.)", r"\1", raw)]
        values += (re.split(r"\s#", bare)[0], bare.partition("#")[0])
        lines = (line for value in values for line in (value, *value.splitlines()))
        yield from ((name, line) for line in dict.fromkeys(map(str.strip, lines)) if line)


def _is_telling(name: str, value: str) -> bool:
    """A port or a switch is no secret, and the output is full of their like."""
    if known.is_secret_name(name) or known.words_of(name)[-1:] == ["pin"]:
        return len(value) > 2 and value.lower() not in ("true", "false", "yes", "off")
    return len(value) >= SHORTEST and not known.is_no_secret(value)


class LoadedValues:
    """The values in the `.env` files among some paths, as the files are now."""

    def __init__(self, paths: Iterable[str]) -> None:
        settings: list[tuple[str, str]] = []
        for path in filter(is_env_file, paths):
            with contextlib.suppress(PermissionError), open(path, "rb") as file:
                settings += _settings(file.read(_LARGEST).decode(errors="replace"))
        known.learn_file(settings)
        self._masks = {
            encoded(v): f"[masked:{n}]".encode() for n, v in settings if _is_telling(n, v)
        }
        # A short value counts only as a whole word. A mask that is there already stays as it is.
        choices = (
            re.escape(value) if len(value) >= SHORTEST else rb"(?<!\w)%s(?!\w)" % re.escape(value)
            for value in sorted(self._masks, key=len, reverse=True)
        )
        self._pattern = re.compile(b"|".join((rb"\[masked:[\w.-]+\]", *choices)))

    def __bool__(self) -> bool:
        return bool(self._masks)

    def masked(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._masks.get(found[0], found[0]), data)

    def masked_text(self, text: str) -> str:
        return self.masked(encoded(text)).decode(errors="surrogatepass")

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Return a stream's masked start, and the end that must wait since a value may go on."""
        starts = range(max(0, len(data) - max(map(len, self._masks), default=0)), len(data))
        unfinished = (at for at in starts if any(v.startswith(data[at:]) for v in self._masks))
        end = next(unfinished, len(data))
        spans = (found.span() for found in self._pattern.finditer(data))
        end = next((start for start, stop in spans if start < end < stop), end)
        return self.masked(data[:end]), data[end:]
