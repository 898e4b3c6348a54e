"""Puts the result of a replay into lines of text."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from twogate.formats.text import shorten
from twogate.model import JsonObject
from twogate.views.text import arguments_summary
from twogate.workbench.replay.compare import ERROR, Counts

_EXAMPLES = 3
_MOST_GROUPS = 200
"""A limit is needed since a policy may put a call's own text in a rule's id, or in an error."""


class Groups:
    """Groups differences by rule, keeping a count and a few examples of each."""

    def __init__(self) -> None:
        self._sizes = Counter[str]()
        self._examples = defaultdict[str, list[str]](list)

    def add(self, difference: JsonObject) -> None:
        cause = difference["fault"] if difference["after"] == ERROR else None
        title = shorten(cause or ", ".join(difference["rules"]), 300)
        title += f": {difference['before']} -> {difference['after']}"
        if difference["fault"] and not cause:
            title += f", as {difference['fault']}"
        if title not in self._sizes and len(self._sizes) >= _MOST_GROUPS:
            title = "others"
        self._sizes[title] += 1
        if len(self._examples[title]) < _EXAMPLES:
            self._examples[title].append(_example(difference))

    def lines(self) -> Iterator[str]:
        """Yield each group with its examples, the largest first."""
        for title, size in self._sizes.most_common():
            yield f"{title} ({_decisions(size)})"
            yield from (f"  {example}" for example in self._examples[title])
            if size > _EXAMPLES:
                yield f"  and {size - _EXAMPLES:,} more"
            yield ""


def summary_lines(counts: Counts, *, recorded: bool) -> Iterator[str]:
    """Yield the closing lines of a replay's report."""
    checked = f"Checked {_decisions(counts.checked)}"
    if not counts.checked:
        found = counts.unchecked or counts.undecided
        yield "Nothing could be checked" + ("." if found else ": no recorded decision was found.")
    elif recorded and counts.differing:
        yield f"{checked}: {counts.differing:,} did NOT follow from the stored input and policy."
    elif recorded:
        yield f"{checked}: each follows from its stored input and policy."
    else:
        yield f"{checked}: {f'{counts.differing:,}' if counts.differing else 'none'} would change."
    for cause, count in counts.unchecked.most_common():
        yield f"Not checkable: {_decisions(count)}, as {cause}."
    if counts.undecided:
        yield f"Calls that ended with no verdict, and were left out: {counts.undecided:,}."


def _example(difference: JsonObject) -> str:
    what = arguments_summary(difference["arguments"] or {}, 100)
    others = "".join(
        f" [{', '.join(ruling['rules'])} said {ruling['decision']}]"
        for ruling in difference["other_rulings"][:_EXAMPLES]
    )
    call = f"{difference['call_id']}  {difference['tool']}"
    return f"{shorten(call, 100)}  {what}{others}"


def _decisions(count: int) -> str:
    return f"{count:,} decision{'' if count == 1 else 's'}"
