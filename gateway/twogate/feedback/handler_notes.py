"""Handlers' notes in a result's message, quoted so that none can pass for Twogate's words."""

from collections.abc import Sequence
from dataclasses import replace

from twogate.feedback.masks import MASKED_NOTE
from twogate.formats.text import visible
from twogate.masking import MASK
from twogate.model import Result

_START, _END = "\nHandler '", "\n(End of the handlers' notes.)"


def with_notes(result: Result, notes: Sequence[tuple[str, str, bool]]) -> Result:
    """Each note is a handler's name, its words, and whether they tell why it failed."""
    if not notes:
        return result
    quoted = "".join(
        f"{_START}{name}' {'failed, and the result stands' if failed else 'says'}:"
        + "".join(f"\n> {line}" for line in visible(words, keep="\n\t").split("\n"))
        for name, words, failed in notes
    )
    result = replace(result, message=result.message + quoted + _END, noteworthy=True)
    if MASK.search(quoted):
        return replace(result, message=f"{result.message} {MASKED_NOTE}", masked=True)
    return result


def notes_in(result: Result) -> str:
    """Return only the notes, for an agent that has the tool's own result already."""
    _, start, rest = result.message.partition(_START)
    return (start + rest).lstrip()
