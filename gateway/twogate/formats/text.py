"""Text as people save it, and text that is safe to show them."""

import codecs
import difflib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from twogate.errors import ConfigError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_INVISIBLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Python calls these printable: joiners, fillers, blank Braille and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def sniff_encoding(start: bytes) -> str:
    """Name the codec of a file that begins with these bytes, and with an ASCII character."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8"


def read_text(path: Path) -> str:
    """Read a user's file, whatever its byte-order mark and line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", path) from error
    encoding = sniff_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ConfigError("this line is not valid text; save as UTF-8", path, line) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def visible(text: str, keep: str = "") -> str:
    """Spell out control and direction characters, so that text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE and char not in keep else char
        for char in text
    )


def leaves_no_mark(char: str) -> bool:
    return not char.isprintable() or _BLANK.match(char) is not None


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a slip for."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:200].casefold(), folded, n=1)
    return folded[close[0]] if close else None
