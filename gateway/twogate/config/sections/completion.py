"""The `completion` section."""

import shlex

from twogate.config.settings import Requirement
from twogate.config.values import Value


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
