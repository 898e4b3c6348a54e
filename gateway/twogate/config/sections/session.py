"""The `session` section."""

import re

import yaml

from twogate.config.sections.network import read_host_rule
from twogate.config.settings import LabelSources, SessionSettings
from twogate.config.values import Value

_LABEL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


def read_session(section: Value) -> SessionSettings:
    readers = {
        "max_calls": Value.count,
        "max_turns": Value.count,
        "max_tokens": Value.count,
        "max_time": Value.time_limit,
        "max_repeats": _repeats,
        "labels": _labels,
        "snapshots": Value.flag,
        "remember": Value.words,
    }
    return SessionSettings(**section.fields(readers))


def _repeats(value: Value) -> int | None:
    return None if value.text().lower() in ("off", "false", "0") else value.count()


def _labels(section: Value) -> dict[str, LabelSources]:
    return {name: _label_sources(name, value) for name, value in section.entries().items()}


def _label_sources(name: str, value: Value) -> LabelSources:
    if not _LABEL_NAME.fullmatch(name):
        value.fail("a label's name is a letter, then up to 63 letters, digits, `-` or `_`")
    readers = {
        "tools": Value.words,
        "servers": Value.words,
        "hosts": lambda hosts: hosts.each(read_host_rule),
        "paths": Value.words,
    }
    is_list = isinstance(value.node, yaml.SequenceNode)
    sources = LabelSources(value.words()) if is_list else LabelSources(**value.fields(readers))
    if sources == LabelSources():
        value.fail("nothing earns this label; list its tools, servers, hosts or paths")
    return sources
