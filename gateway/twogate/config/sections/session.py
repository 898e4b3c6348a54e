"""The `session` section, and `completion`, which says when a session's work is done."""

import re
import shlex

from twogate.config.sections.network import read_host_rule
from twogate.config.settings import LabelSources, Requirement, SessionSettings
from twogate.config.values import Value

_LABEL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


def read_session(section: Value) -> SessionSettings:
    return section.read_as(SessionSettings, max_repeats=_repeats, labels=_labels)


def _repeats(value: Value) -> int | None:
    return None if value.text().lower() in ("off", "false", "0") else value.count()


def _labels(section: Value) -> dict[str, LabelSources]:
    return {name: _label_sources(name, value) for name, value in section.entries().items()}


def _label_sources(name: str, value: Value) -> LabelSources:
    if not _LABEL_NAME.fullmatch(name):
        value.fail("a label's name is a letter, then up to 63 letters, digits, `-` or `_`")
    if value.is_list:
        sources = LabelSources(tools=value.words())
    else:
        sources = value.read_as(LabelSources, hosts=lambda hosts: hosts.each(read_host_rule))
    if sources == LabelSources():
        value.fail("nothing earns this label; list its tools, servers, hosts or paths")
    return sources


def read_completion(section: Value) -> tuple[Requirement, ...]:
    return tuple(_requirement(name, value) for name, value in section.entries().items())


def _requirement(name: str, value: Value) -> Requirement:
    readers = {
        "commands": lambda commands: commands.each(_leading_words),
        "tools": Value.words,
        "ignore": Value.words,
    }
    requirement = Requirement(name, **value.fields(readers))
    if not requirement.commands and not requirement.tools:
        value.fail("name what must succeed, as in `commands: [pytest]` or `tools: [run_tests]`")
    return requirement


def _leading_words(value: Value) -> tuple[str, ...]:
    lexer = shlex.shlex(value.word(), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = tuple(lexer)
    except ValueError:
        value.expected("a command's leading words, with every quote closed")
    if any(not word.strip(lexer.punctuation_chars) for word in words) or "=" in words[0]:
        value.expected("the leading words of one command, such as `npm test`")
    return words
