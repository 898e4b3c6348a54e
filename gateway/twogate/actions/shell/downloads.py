"""Files that hold a download, so that running one counts as running the download."""

import os
from collections.abc import Iterable

from twogate.actions.shell.state import Arg

_DOWNLOADERS = frozenset(
    (
        "curl",
        "wget",
        "wget2",
        "fetch",
        "aria2c",
        "http",
        "https",
        "xh",
        "nc",
        "ncat",
        "netcat",
        "socat",
    )
)


class Downloads:
    def __init__(self) -> None:
        self._files: dict[str, frozenset[str]] = {}

    def note(self, files: Iterable[Arg], cwd: str | None, programs: Iterable[str]) -> None:
        """These files get what these programs print."""
        if downloaders := _DOWNLOADERS.intersection(programs):
            for file in files:
                if file.text != "/dev/null":
                    self._files[_name(file, cwd)] = downloaders | self.of(file, cwd)

    def of(self, file: Arg, cwd: str | None) -> frozenset[str]:
        """The programs that downloaded what it holds."""
        return self._files.get(_name(file, cwd), frozenset()) if self._files else frozenset()


def _name(file: Arg, cwd: str | None) -> str:
    """An unknown path, as in `"$tmp"/i.sh`, goes by how it is written."""
    return os.path.normpath(os.path.join(cwd or "", file.text) if file.known else file.text)
