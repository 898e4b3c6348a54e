"""An image's format and size, from its first bytes. Nothing is decoded, as a server sent it."""

import struct
from typing import NamedTuple

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 10_000


class Image(NamedTuple):
    mime_type: str
    width: int
    height: int


def identify(data: bytes) -> Image | None:
    """Return None unless the data begins as a PNG, JPEG, GIF or WebP file does."""
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
            return Image("image/png", *struct.unpack_from(">II", data, 16))
        if data.startswith((b"GIF87a", b"GIF89a")):
            return Image("image/gif", *struct.unpack_from("<HH", data, 6))
        if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            return _webp(data)
        return _jpeg(data) if data.startswith(b"\xff\xd8") else None
    except struct.error:
        return None


def _webp(data: bytes) -> Image | None:
    if (kind := data[12:16]) == b"VP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    elif kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    elif kind == b"VP8X":
        sides = struct.unpack_from("3s3s", data, 24)
        width, height = (int.from_bytes(side, "little") + 1 for side in sides)
    else:
        return None
    return Image("image/webp", width, height)


def _jpeg(data: bytes) -> Image | None:
    at = 2
    for _ in range(_MOST_SEGMENTS):
        start, marker, length = struct.unpack_from(">BBH", data, at)
        if start != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return Image("image/jpeg", width, height)
        at += 1 if marker == 0xFF else 2 + length
    return None
