"""The file tools. This program runs inside the sandbox, so the kernel holds it to the profile.

It runs in a bare interpreter, and can import only the standard library and `webencodings`.
It reads one JSON request on its input, and prints what the model should read.
"""

import errno
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import webencodings

Request = dict[str, Any]

_MOST_MATCHES, _LONGEST_LINE, _LARGEST_SEARCHED = 500, 300, 16 << 20
_KEY_HEADER = re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?!.*-----END)")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40}")
_WORD = re.compile(r"[^\s\"',;]+")


class ToolError(Exception):
    pass


def _check_unmoved(path: str, now: str) -> None:
    if now != path:
        raise ToolError(f"{path} now leads through a link to {now}. Call again with that path.")


def _open(path: str, flags: int) -> BinaryIO:
    """Open a regular file, and fail if the path that the policy judged now leads elsewhere."""
    _check_unmoved(path, os.path.realpath(path))
    for extra in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):
        flags |= getattr(os, extra, 0)
    descriptor = os.open(path, flags, 0o666)
    if sys.platform == "linux":
        _check_unmoved(path, os.readlink(f"/proc/self/fd/{descriptor}"))
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISDIR(mode):
        names = ", ".join(sorted(os.listdir(path))[:200]) or "nothing"
        raise ToolError(f"{path} is a folder, not a file. It holds: {names}")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is not a regular file.")
    if flags & os.O_RDWR:
        return open(descriptor, "r+b")
    return open(descriptor, "wb") if flags & os.O_WRONLY else open(descriptor, "rb")


def _decode(data: bytes) -> tuple[str, str]:
    """Return the text without its byte-order mark, and the name of its encoding."""
    text, encoding = webencodings.decode(data, "utf-8")
    return text, encoding.name


def _is_binary(text: str) -> bool:
    return "\0" in text[:8192]


def read_file(request: Request) -> str:
    path, half = request["path"], request["most"] // 8 * 4
    with _open(path, os.O_RDONLY) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(2 * half)
        text, encoding = _decode(head)
        if _is_binary(text):
            raise ToolError(f"{path} is not text. It has {size:,} bytes.")
        if size <= 2 * half:
            return text
        # What lies just within the gap lets the gateway see whether a cut splits a secret.
        margin = min(request["margin"], (size - half) // 4 * 4)
        file.seek(half)
        following = file.read(margin)
        file.seek(size - half - margin)
        parts = following, file.read(margin), file.read(half)
    texts = [_decode(head[:half])[0], *(part.decode(encoding, "replace") for part in parts)]
    return str(request["seam"]).join((*texts, str(size - 2 * half), str(size)))


def _overwrite(file: BinaryIO, data: bytes) -> None:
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
        file = _open(path, os.O_WRONLY | os.O_CREAT)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = _open(path, os.O_WRONLY | os.O_CREAT)
    with file:
        _overwrite(file, data)
    return f"Wrote {len(data):,} bytes to {path}."


def edit_file(request: Request) -> str:
    path, old, new = request["path"], request["old_text"], request["new_text"]
    with _open(path, os.O_RDWR) as file:
        data = file.read()
        # Decoded again with its mark and its invalid bytes, so that they are written back.
        encoding = _decode(data)[1]
        keep = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        text = data.decode(encoding, keep)
        if _is_binary(text):
            raise ToolError(f"{path} is not text in UTF-8, or in UTF-16 with a byte-order mark.")
        is_legacy = not data.isascii() and data.decode(encoding, "ignore").isascii()
        if is_legacy and encoding == "utf-8" and not new.isascii():
            raise ToolError(f"{path} is not in UTF-8, so new_text can hold only ASCII.")
        all_crlf = 0 < text.count("\r\n") == text.count("\n")
        if all_crlf or (old not in text and "\r\n" in text):
            old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
        if old not in text:
            raise ToolError(f"old_text is not in {path}. Read the file, and copy the text exactly.")
        if text.find(old) != text.rfind(old):
            raise ToolError(f"old_text is in {path} more than once. Add lines around it.")
        _overwrite(file, text.replace(old, new).encode(encoding, keep))
    line = text.count("\n", 0, text.index(old)) + 1
    return f"Edited {path} at line {line}."


def _files_under(top: str, request: Request) -> Iterator[str]:
    rules = [(re.compile(regex, re.S), secret) for regex, secret in reversed(request["secrets"])]
    exempt = set(request["exempt"])
    os.listdir(top)  # os.walk would keep a failure to itself
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if name not in request["skipped"])
        for path in (os.path.join(parent, name) for name in sorted(names)):
            relative = path.replace(os.sep, "/").lstrip("/")
            secret = next((secret for rule, secret in rules if rule.match(relative)), False)
            secret = secret and path not in exempt
            if not secret and not os.path.islink(path) and os.path.isfile(path):
                yield path


def _matches(path: str, pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    with _open(path, os.O_RDONLY) as file:
        data = file.read(_LARGEST_SEARCHED + 1)
    if len(data) > _LARGEST_SEARCHED:
        raise ToolError(f"{path} is too large to search.")
    text = _decode(data)[0]
    if not _is_binary(text):
        lines = re.split(r"\r?\n", text)
        # A line of a private key is recognised, and masked, only after the key's header.
        header = None
        for number, line in enumerate(lines, 1):
            if pattern.search(line):
                if header and _KEY_LINE.search(line):
                    yield header
                    header = None
                yield number, line
            if "-----" in line:
                header = (number, line) if _KEY_HEADER.search(line) else None
                header = None if pattern.search(line) else header


def _start_of(line: str) -> str:
    """Shorten a line at a word's end if possible, as half a secret would not be masked."""
    start = line[:_LONGEST_LINE]
    if not _WORD.match(line, _LONGEST_LINE):
        return start
    half = _WORD.match(start[::-1])
    return start[: -half.end()] or start if half else start


def search_codebase(request: Request) -> str:
    top, found, unread = request["path"], [], 0
    try:
        pattern = re.compile(request["pattern"])
    except (re.error, RecursionError, OverflowError) as error:
        raise ToolError(f"pattern is not a valid regular expression: {error}") from None
    _check_unmoved(top, os.path.realpath(top))
    left_out = set(request.get("left_out", ()))
    for path in _files_under(top, request) if os.path.isdir(top) else [top]:
        if path in left_out:
            continue
        shown = path.removeprefix(os.getcwd() + os.sep)
        try:
            for number, line in _matches(path, pattern):
                found.append(f"{shown}:{number}:{_start_of(line)}")
                if len(found) == _MOST_MATCHES:
                    return "\n".join([*found, f"[stopped at {_MOST_MATCHES} matches]"])
        except (OSError, ToolError):
            if path == top:
                raise
            unread += 1
    skipped = [f"[{unread} files were too large or could not be read]"] if unread else []
    skipped += [f"[{len(left_out)} files were left out, as the policy says]"] if left_out else []
    return "\n".join([*(found or ["No matches."]), *skipped])


def main() -> int:
    request = json.loads(sys.stdin.buffer.read())
    tools = {tool.__name__: tool for tool in (read_file, write_file, edit_file, search_codebase)}
    try:
        text, code = tools[request["tool"]](request), 0
    except OSError as error:
        text, code = f"{request['path']}: {error.strerror}", 1
    except (ToolError, UnicodeError) as error:
        text, code = str(error), 1
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return code


if __name__ == "__main__":
    sys.exit(main())
