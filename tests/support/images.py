"""Real image files of any size."""

import struct
import zlib


def png(width, height, padding=0):
    """A black one. `padding` bytes go in a chunk that readers skip."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes((width + 1) * height))
    chunks = (header, b"paDd" + bytes(padding), pixels, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
