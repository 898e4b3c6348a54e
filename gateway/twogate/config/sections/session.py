"""The `session` section."""

from twogate.config.sections.labels import read_labels
from twogate.config.settings import SessionSettings
from twogate.config.values import Value


def read_session(section: Value) -> SessionSettings:
    readers = {
        "max_calls": Value.count,
        "max_turns": Value.count,
        "max_tokens": Value.count,
        "max_time": Value.time_limit,
        "max_repeats": _repeats,
        "labels": read_labels,
        "snapshots": Value.flag,
        "remember": lambda value: value.each(Value.word),
    }
    return SessionSettings(**section.fields(readers))


def _repeats(value: Value) -> int | None:
    return None if value.text().lower() in ("off", "false", "0") else value.count()
