"""Finds rules that wait for something which the config never lets a session remember."""

from collections.abc import Iterator, Sequence

from twogate.config.settings import Settings
from twogate.permission.rego.syntax import within
from twogate.sessions.labels import label_sources
from twogate.workbench.lint.findings import Finding, finding, misspelling
from twogate.workbench.lint.traces import FieldUse, passes

_LABEL, _HISTORY = ("session", "labels", None), ("session", "history")
_EARLIER_TOOL = (*_HISTORY, None, "tool")


def never_remembered(uses: Sequence[FieldUse], settings: Settings) -> Iterator[Finding]:
    labels, remembered = label_sources(settings), settings.session.remember
    for use in uses:
        path = use.field.path
        if use.how == "read" and within(path, _HISTORY) and not remembered:
            cause = "the history is always empty; list its tools under session.remember"
            yield finding(use.field.place, "not-remembered", cause)
        if use.constant is None or not isinstance(text := use.constant.value, str):
            continue
        place = use.constant.place
        if path == _LABEL and not any(passes(use.test, name, text) for name in labels):
            cause = f"nothing in session.labels gives the label `{text}`"
            yield misspelling(place, "unknown-label", cause, text, labels)
        is_listed = any(passes(use.test, name, text) for name in remembered)
        if path == _EARLIER_TOOL and remembered and not is_listed:
            cause = f"the history never holds `{text}`, which is not in session.remember"
            yield misspelling(place, "not-remembered", cause, text, remembered)
