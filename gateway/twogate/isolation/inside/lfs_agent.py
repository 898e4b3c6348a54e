"""Stands in for git-lfs's transfer agent for folders. Its arguments are those that lie outside."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from typing import Any

from .request import ask, write


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    return os.fsdecode(done.stdout).rstrip("\n")


def _folder_of(remote: str, *, is_push: bool) -> str:
    """Return the folder that git-lfs means by a remote's name or URL."""
    keys = ["lfs.pushurl"] * is_push + ["lfs.url"]
    keys += [f"remote.{remote}.lfspushurl"] * is_push + [f"remote.{remote}.lfsurl"]
    named = (_git("config", *file, key) for key in keys for file in ((), ("-f", ".lfsconfig")))
    url = next(filter(None, named), "") or _git("remote", "get-url", *["--push"] * is_push, remote)
    path = os.path.expanduser((url or remote).removeprefix("file://"))
    return os.path.realpath(path).removesuffix("/.git")


def _transfer(folder: str, order: dict[str, Any], temporary: str) -> dict[str, Any]:
    answer = {"event": "complete", "oid": order["oid"]}
    words = [folder, order["event"], order["oid"]]
    if order["event"] == "upload":
        with open(order["path"], "rb") as source:
            os.dup2(source.fileno(), 0)
            status = ask("lfs-folder", words)
    else:
        with tempfile.NamedTemporaryFile(dir=temporary, delete=False) as sink:
            places, answer["path"] = {1: sink.fileno(), 2: 2}, sink.name
            status = ask("lfs-folder", words, b"", lambda at, data: write(places[at], data))
    failure = {"code": 2, "message": f"the {order['event']} failed at {folder}"}
    return answer | {"error": failure} if status else answer


def _leave_to_git_lfs(first: bytes) -> int:
    with subprocess.Popen(["git-lfs", "standalone-file"], stdin=subprocess.PIPE, bufsize=0) as own:
        assert own.stdin is not None
        own.stdin.writelines(itertools.chain([first], sys.stdin.buffer))
    return own.returncode


def main() -> None:
    start = json.loads(first := sys.stdin.buffer.readline())
    meant = _folder_of(start["remote"], is_push=start["operation"] == "upload")
    folder = next((each for each in (meant, f"{meant}.git") if each in sys.argv[1:]), None)
    if folder is None:
        sys.exit(_leave_to_git_lfs(first))
    # git-lfs renames a download into its store, so that must lie on the same file system.
    temporary = os.path.abspath(os.path.join(_git("rev-parse", "--git-common-dir"), "lfs", "tmp"))
    os.makedirs(temporary, exist_ok=True)
    # An upload takes the place of the standard input.
    with open(os.dup(0), "rb") as lines:
        _say({})
        for order in map(json.loads, lines):
            if order["event"] == "terminate":
                return
            _say(_transfer(folder, order, temporary))


def _say(answer: dict[str, Any]) -> None:
    write(1, json.dumps(answer).encode() + b"\n")
