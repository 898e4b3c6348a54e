"""Reads a failed program's output for the files and hosts that it blames."""

import os
import re
from collections.abc import Iterator

from twogate.isolation.inside.view import within

_MOST_READ, _MOST_LINES, _LONGEST_LINE, _MOST_IN_LINE = 1 << 17, 100, 1000, 4
_TRACEBACK = "Traceback (most recent call last):"
_WARNING = re.compile(r"(?<![\w/.-])(\w*warning|warn|ignoring|skipping)(?![\w/.-])", re.I)
_NO_FILE = re.compile(
    r"read-?only (file|database)|no such file|permission denied|resource busy|cross-device"
    r"|does not exist|not found|no module named|\bE(ROFS|NOENT|ACCES|BUSY|XDEV)\b"
    r"|(unable to|can ?not|can't|could ?n.t|could not|failed to)"
    r" (open|create|write|save|lock|make|read|find|access)"
    r"|(failure|failed|error) (opening|creating|writing|reading)",
    re.I,
)
_NO_NETWORK = re.compile(
    r"(not|n.t|unable to|failed to) resolve|name resolution|not known|no such host|getaddrinfo"
    r"|unknown ?host|bad (host)?name|ENOTFOUND|EAI_AGAIN|unreachable|ENETUNREACH|ECONNREFUSED"
    r"|connection ?(refused|error)|(failed|unable|could ?n.t|could not|cannot|can.t) (to )?connect"
    r"|fetch failed|\bE?403\b|tunnel|proxy",
    re.I,
)
_ABSOLUTE, _FILE_NAME = re.compile(r"(?<![\w.])/\w"), re.compile(r"\A\S*\w\.[a-z]{1,5}\Z")
# A name in quotes, or one that stands right before or after the system's own words.
_SUBJECT = re.compile(
    r"""['"`\u2018]([^'"`\u2019\s][^'"`\u2019]*)['"`\u2019]"""
    r"|(?:(?<=: )|(?<!\S)(?=[^\s:]*[./]))([^\s:'\"\u2019]+): "
    r"(?:No such file|Permission denied|Read-only|Cannot |(?:command )?not found)"
    r"|not found: (\S+)|(?:open|create|read) (?:file )?([\w/.-]*[./][\w-]+)"
)


def _error_lines(output: str) -> Iterator[str]:
    """Yield the lines that may explain a failure: not warnings, nor a traceback's code."""
    _, crashed, traceback = output.partition(_TRACEBACK)
    for line in (traceback if crashed else output).splitlines():
        if not (crashed and line.startswith(" ")) and not _WARNING.search(line[:_LONGEST_LINE]):
            yield line[:_LONGEST_LINE]


def _subjects(line: str) -> list[str]:
    return ["".join(groups) for groups in _SUBJECT.findall(line) if "\0" not in "".join(groups)]


def _holds(folder: str, name: str) -> bool:
    """Return whether a folder holds `name`, as a file or as a module named without its ending."""
    if not os.path.isabs(name) and os.path.lexists(os.path.join(folder, name)):
        return True
    try:
        return any(entry.partition(".")[0] == name for entry in os.listdir(folder))
    except OSError:
        return False


class ErrorOutput:
    """The end of a failed program's output, and the errors that it reports."""

    def __init__(self, output: str) -> None:
        self.output = output[-_MOST_READ:]
        self.is_silent = not self.output.strip()
        self.lines = lines = list(_error_lines(self.output))
        self.text = "\n".join(lines)
        refusals = [line for line in lines if _NO_FILE.search(line)][-_MOST_LINES:]
        named = [_subjects(line) for line in refusals]
        self._subjects = {subject for subjects in named for subject in subjects[:_MOST_IN_LINE]}
        self._places: dict[str, set[str]] = {}
        self.has_file_error = bool(refusals)
        self.has_unnamed_file_error = not all(named)
        """Whether some error about a file does not name the file."""

    def mentions(self, text: str) -> bool:
        pattern = rf"(?<![\w.-]){re.escape(text)}(?![\w-])"
        return text in self.text and bool(re.search(pattern, self.text))

    def warns_of(self, text: str) -> bool:
        """Return whether only a warning has this text, so that the program went on without it."""
        return any(
            text in line and _WARNING.search(line[:_LONGEST_LINE])
            for line in self.output.splitlines()
        ) and not self.mentions(text)

    def lists_among_others(self, path: str) -> bool:
        """Return whether each error that has this path has it in a list, as of a search path."""
        lines = [line for line in self.lines if path in line]
        return bool(lines) and all(len(_ABSOLUTE.findall(line)) > 2 for line in lines)

    def lacks_another_file(self, cwd: str, path: str) -> bool:
        """Return whether an error names a file that the host lacks too, and not one like `path`."""
        stem = os.path.splitext(os.path.basename(path))[0]
        files = (name for name in self._subjects if _FILE_NAME.search(name) and stem not in name)
        return any(not os.path.lexists(os.path.join(cwd, name)) for name in files)

    def has_network_error(self) -> bool:
        return bool(_NO_NETWORK.search(self.text))

    def names_refused_file(self, path: str, cwd: str, *, writing: bool) -> bool:
        """Return whether an error about a file names this path, in any spelling."""
        if cwd not in self._places:
            joined = (os.path.join(cwd, subject) for subject in self._subjects)
            self._places[cwd] = set(map(os.path.realpath, joined))
        places = self._places[cwd]
        if writing:
            # Programs write under a temporary name, and complain under the final one.
            folder = os.path.dirname(path)
            near = (place for place in places if not within(place, cwd) or within(path, cwd))
            return any(folder in (p, os.path.dirname(p)) or within(p, path) for p in near)
        if not places.isdisjoint((path, os.path.splitext(path)[0])):
            return True
        return os.path.isdir(path) and any(_holds(path, name) for name in self._subjects)
