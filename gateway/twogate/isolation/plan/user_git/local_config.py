"""Shows a sandbox the project's own git config less its logins, and takes its edits back.

git rewrites that file, so the copy has a line for each of the original's. A line that an edit
leaves alone gets its original back.
"""

import difflib
import os
import re
from collections.abc import Iterator

from twogate.isolation import git, git_config
from twogate.isolation.git_config import Entry
from twogate.isolation.inside import view
from twogate.isolation.plan.layout import GIT_COPIES, Layout, Mount, local_copy
from twogate.isolation.plan.user_git.credentials import OF_CREDENTIALS, holds_secret

_LINE = re.compile(r"(?:.*\\\r?\n)*.*\n|[\s\S]+")
_LOGIN = re.compile(r"""(https?://)([^/\s"]*)@""", re.I)
_MAY_HOLD = re.compile(r"://.*@|\[(credential|http)|askpass|proxy", re.I)
_LEFT_OUT = "\t# Twogate keeps this line outside the sandbox.\n"


def _without_logins(text: str) -> str:
    """A plain user's name stays, since it is no secret."""
    return _LOGIN.sub(lambda url: url[1] if ":" in url[2] or holds_secret(url[2]) else url[0], text)


def _is_left_out(entry: Entry, *, keeps_proxy: bool) -> bool:
    if entry.key in ("http.proxy", "http.*.proxy", "remote.*.proxy"):
        return not keeps_proxy or "@" in (entry.value or "")
    return bool(OF_CREDENTIALS.fullmatch(entry.key))


def _shown_lines(text: str, *, keeps_proxy: bool) -> Iterator[str]:
    header = ""
    for line in _LINE.findall(text):
        # The added setting shows which section the line ends in.
        *entries, last = git_config.parse(f"{header}{line}\nend\n").entries or [None]
        before, header = header, git_config.as_text([last]).partition("\n")[0] if last else header
        if any(each and _is_left_out(each, keeps_proxy=keeps_proxy) for each in entries):
            yield _without_logins(header) * (header != before) + _LEFT_OUT
        else:
            yield _without_logins(line)


def _shown(text: str, *, keeps_proxy: bool) -> str:
    return "".join(_shown_lines(text, keeps_proxy=keeps_proxy)) if _MAY_HOLD.search(text) else text


def _on_host(layout: Layout, path: str) -> str:
    return f"{layout.mounts[GIT_COPIES].copy}{local_copy(path).removeprefix(GIT_COPIES)}"


def _write(copy: str, text: str) -> None:
    """In place, so that running sandboxes see it."""
    if git.start_of(copy, len(data := os.fsencode(text)) + 1) != data:
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with open(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.truncate()


def cover(layout: Layout, path: str) -> None:
    """Put a copy in the place of a config file, if that holds something to leave out."""
    text = git.read_text(path)
    shown = _shown(text, keeps_proxy=layout.keeps_git_proxy)
    is_open = layout.kind_at(path) in (view.PROTECTED, view.READ)
    if shown != text and is_open and os.path.realpath(path) == path:
        _write(copy := _on_host(layout, path), shown)
        layout.mounts[path] = Mount(view.PROTECTED, is_folder=False, copy=copy)


def restored(layout: Layout, path: str, old: bytes, new: bytes) -> bytes | None:
    """Return what a sandbox's edit makes of the real file, or None if that is not certain."""
    if path not in layout.mounts or not layout.mounts[path].copy:
        return new
    before, after, keeps = os.fsdecode(old), os.fsdecode(new), layout.keeps_git_proxy
    real, edited = _LINE.findall(before), _LINE.findall(after)
    shown = list(_shown_lines(before, keeps_proxy=keeps))
    if git.read_text(_on_host(layout, path)) != "".join(shown):
        follow(layout, path, old)
        return None
    steps = difflib.SequenceMatcher(None, shown, edited, autojunk=False).get_opcodes()
    parts = (real[a:b] if step == "equal" else edited[c:d] for step, a, b, c, d in steps)
    merged = "".join(line for part in parts for line in part)
    # Or a login could be moved into a setting that is shown, as by a quote around its line.
    views = (git_config.parse(_shown(each, keeps_proxy=keeps)) for each in (merged, after))
    return os.fsencode(merged) if next(views) == next(views) else None


def follow(layout: Layout, path: str, content: bytes) -> None:
    """Bring a file's copy up to date, if it has one."""
    if os.path.exists(copy := _on_host(layout, path)):
        _write(copy, _shown(os.fsdecode(content), keeps_proxy=layout.keeps_git_proxy))
