"""`search_codebase`. It runs inside the sandbox, as `file_worker` does, and beside it."""

import os
import re
from collections.abc import Iterator

from twogate.tools.builtin.file_worker import (
    Request,
    ToolError,
    answer,
    check_unmoved,
    decode,
    is_binary,
    open_file,
)

_MOST_MATCHES, _LONGEST_LINE, _LARGEST_SEARCHED = 500, 300, 16 << 20
_KEY_HEADER = re.compile(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?!.*-----END)")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{40}")
_WORD = re.compile(r"[^\s\"',;]+")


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
    with open_file(path, os.O_RDONLY) as file:
        data = file.read(_LARGEST_SEARCHED + 1)
    if len(data) > _LARGEST_SEARCHED:
        raise ToolError(f"{path} is too large to search.")
    text = decode(data)[0]
    if not is_binary(text):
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
    check_unmoved(top, os.path.realpath(top))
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
    return answer(search_codebase)
