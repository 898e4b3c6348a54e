"""Text as people save it, and text that is safe to show them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import webencodings

from twogate.errors import ConfigError

_SURROGATE = re.compile("[\ud800-\udfff]")
_INVISIBLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Python calls these printable: joiners, fillers, blank Braille and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 that has a byte-order mark. The mark is dropped."""
    text: str = webencodings.decode(data, "utf-8", errors)[0]
    return text


def read_text(path: Path) -> str:
    """Read a user's file with LF line ends, or raise ConfigError."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", path) from error
    return text_of(data, path)


def text_of(data: bytes, path: Path) -> str:
    """Do for the bytes of that file what `read_text` does."""
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise ConfigError("this line is not valid text; save as UTF-8", path, line) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError("this line holds a NUL character; save as UTF-8", path, line)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def visible(text: str, keep: str = "") -> str:
    """Spell out control and direction characters, so that text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE and char not in keep else char
        for char in text
    )


def without_surrogates(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, so that the text can be encoded."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def leaves_no_mark(char: str) -> bool:
    """Tell whether a character shows as nothing, or as blank space."""
    return not char.isprintable() or _BLANK.match(char) is not None


def shorten(text: str, most: int) -> str:
    """Cut text to `most` characters, and say how many were left out."""
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is probably a typo of."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:200].casefold(), folded, n=1)
    return folded[close[0]] if close else None
