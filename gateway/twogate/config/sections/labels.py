"""The `session.labels` section."""

import re

import yaml

from twogate.config.sections.network import read_host_rule
from twogate.config.settings import LabelSources
from twogate.config.values import Value

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


def read_labels(section: Value) -> dict[str, LabelSources]:
    return {name: _sources(name, value) for name, value in section.entries().items()}


def _sources(name: str, value: Value) -> LabelSources:
    if not _NAME.fullmatch(name):
        value.fail("a label's name is a letter, then up to 63 letters, digits, `-` or `_`")
    readers = {
        "tools": _words,
        "servers": _words,
        "hosts": lambda hosts: hosts.each(read_host_rule),
        "paths": _words,
    }
    is_list = isinstance(value.node, yaml.SequenceNode)
    sources = LabelSources(_words(value)) if is_list else LabelSources(**value.fields(readers))
    if sources == LabelSources():
        value.fail("nothing earns this label; list its tools, servers, hosts or paths")
    return sources


def _words(value: Value) -> tuple[str, ...]:
    return value.each(Value.word)
