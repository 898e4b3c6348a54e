"""Keeps an open file with a secret's name open when an agent's own tool edits it.

Such a tool runs outside any sandbox, so nothing observes it. The result is the agent's work only
if each line of it was in the file before, or follows from the call's arguments.
"""

from collections.abc import Iterator

from twogate.actions.preview import replacements
from twogate.isolation.exemptions.verdicts import read_whole
from twogate.isolation.secrets import Secrets
from twogate.masking import texts_in
from twogate.model import JsonObject
from twogate.stages import Judged

_MOST_UNFINISHED = 64


def _known_texts(before: str, arguments: JsonObject) -> Iterator[str]:
    yield before
    for text in texts_in(arguments):
        # In a patch, a new line begins with a plus.
        yield from (text, text.replace("\n+", "\n"))
    for old, new, _ in replacements(arguments):
        yield (before := before.replace(old, new) if old else before)


class OwnEdits:
    """Remembers what such files held before each call, until it has finished."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._before: dict[str, dict[str, bytes]] = {}

    def before(self, judged: Judged) -> None:
        if judged.handover is None or judged.is_wrapped or judged.command_args:
            return
        files = {}
        for facts in (action.facts for action in judged.actions if action.kind == "write"):
            path = facts["path"]
            if facts.get("new"):
                files[path] = b""
            elif self._secrets.is_named(path) and (read := read_whole(path)):
                files |= {path: read[1]} if self._secrets.is_exempt(path) else {}
        if files:
            self._before[judged.id] = files
            if len(self._before) > _MOST_UNFINISHED:
                self._before.pop(next(iter(self._before)), None)

    def after(self, judged: Judged) -> None:
        for path, before in self._before.pop(judged.id, {}).items():
            texts = _known_texts(before.decode(errors="surrogateescape"), judged.call.arguments)
            known = {"", *(line for text in texts for line in text.splitlines())}
            read = read_whole(path)
            if read and known.issuperset(read[1].decode(errors="surrogateescape").splitlines()):
                self._secrets.exemptions.note_written(path, *read)
