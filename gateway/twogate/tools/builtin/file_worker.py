"""The file tools. This program runs inside the sandbox, so the kernel holds it to the profile.

It runs in a bare interpreter, and can import only the standard library and `webencodings`. One
starts for each call, so it does without `json`, `re` and `typing`, which take longer than the call.
It reads one marshalled request on its input, and prints what the model should read.
"""

import errno
import marshal
import os
import stat
import sys

import webencodings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

Request = dict[str, "Any"]


class ToolError(Exception):
    pass


def check_unmoved(path: str, now: str) -> None:
    if now != path:
        raise ToolError(f"{path} now leads through a link to {now}. Call again with that path.")


def open_file(path: str, flags: int) -> "BinaryIO":
    """Open a regular file, and fail if the path that the policy judged now leads elsewhere."""
    check_unmoved(path, os.path.realpath(path))
    for extra in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):
        flags |= getattr(os, extra, 0)
    descriptor = os.open(path, flags, 0o666)
    if sys.platform == "linux":
        check_unmoved(path, os.readlink(f"/proc/self/fd/{descriptor}"))
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISDIR(mode):
        names = ", ".join(sorted(os.listdir(path))[:200]) or "nothing"
        raise ToolError(f"{path} is a folder, not a file. It holds: {names}")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is not a regular file.")
    if flags & os.O_RDWR:
        return open(descriptor, "r+b")
    return open(descriptor, "wb") if flags & os.O_WRONLY else open(descriptor, "rb")


def decode(data: bytes) -> tuple[str, str]:
    """Return the text without its byte-order mark, and the name of its encoding."""
    text, encoding = webencodings.decode(data, "utf-8")
    return text, encoding.name


def is_binary(text: str) -> bool:
    return "\0" in text[:8192]


def read_file(request: Request) -> str:
    path, half = request["path"], request["most"] // 8 * 4
    with open_file(path, os.O_RDONLY) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(2 * half)
        text, encoding = decode(head)
        if is_binary(text):
            raise ToolError(f"{path} is not text. It has {size:,} bytes.")
        if size <= 2 * half:
            return text
        # What lies just within the gap lets the gateway see whether a cut splits a secret.
        margin = min(request["margin"], (size - half) // 4 * 4)
        file.seek(half)
        following = file.read(margin)
        file.seek(size - half - margin)
        parts = following, file.read(margin), file.read(half)
    texts = [decode(head[:half])[0], *(part.decode(encoding, "replace") for part in parts)]
    return str(request["seam"]).join((*texts, str(size - 2 * half), str(size)))


def _overwrite(file: "BinaryIO", data: bytes) -> None:
    """Write in place, to keep the mode and links. Space is reserved first, so nothing is lost."""
    size = os.fstat(file.fileno()).st_size
    if len(data) > size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), size, len(data) - size)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                file.truncate(size)
                raise
    file.seek(0)
    file.write(data)
    file.truncate()


def write_file(request: Request) -> str:
    path, data = request["path"], request["content"].encode()
    try:
        file = open_file(path, os.O_WRONLY | os.O_CREAT)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = open_file(path, os.O_WRONLY | os.O_CREAT)
    with file:
        _overwrite(file, data)
    return f"Wrote {len(data):,} bytes to {path}."


def edit_file(request: Request) -> str:
    path, old, new = request["path"], request["old_text"], request["new_text"]
    with open_file(path, os.O_RDWR) as file:
        data = file.read()
        # Decoded again with its mark and its invalid bytes, so that they are written back.
        encoding = decode(data)[1]
        keep = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        text = data.decode(encoding, keep)
        if is_binary(text):
            raise ToolError(f"{path} is not text in UTF-8, or in UTF-16 with a byte-order mark.")
        is_legacy = not data.isascii() and data.decode(encoding, "ignore").isascii()
        if is_legacy and encoding == "utf-8" and not new.isascii():
            raise ToolError(f"{path} is not in UTF-8, so new_text can hold only ASCII.")
        all_crlf = 0 < text.count("\r\n") == text.count("\n")
        if all_crlf or (old not in text and "\r\n" in text):
            old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
        if old not in text:
            raise ToolError(f"old_text is not in {path}. Read the file, and copy the text exactly.")
        if text.find(old) != text.rfind(old):
            raise ToolError(f"old_text is in {path} more than once. Add lines around it.")
        _overwrite(file, text.replace(old, new).encode(encoding, keep))
    line = text.count("\n", 0, text.index(old)) + 1
    return f"Edited {path} at line {line}."


def answer(*tools: "Callable[[Request], str]") -> int:
    """Answer the request with the tool that it names, and return the exit status."""
    request = marshal.loads(sys.stdin.buffer.read())
    try:
        text, code = {tool.__name__: tool for tool in tools}[request["tool"]](request), 0
    except OSError as error:
        text, code = f"{request['path']}: {error.strerror}", 1
    except (ToolError, UnicodeError) as error:
        text, code = str(error), 1
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return code


def main() -> int:
    return answer(read_file, write_file, edit_file)
