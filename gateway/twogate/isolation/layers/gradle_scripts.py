"""Reads Gradle's init scripts, which are where a user names a mirror. It runs none of them."""

import re
from collections.abc import Callable, Iterator

from twogate.isolation.url_logins import PLACEHOLDER, without_logins
from twogate.masking import masked_text

_STRING = r"""'[^'\n]*'|"[^"\n]*\""""
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//.*|/\*(?s:.*?)\*/")
_REPOSITORY = re.compile(r"\b(?:maven|ivy)\s*(?=[({])")
_SET = r"(?<![\w.]){}\b[ \t=(]*(?:uri\()?"
_LOOK_UP = r"(?:getenv|[pP]roperty|environmentVariable)\([ \t]*"
_VALUE = rf"(?:[\w.]*{_LOOK_UP}({_STRING})|({_STRING})|(?:System\.env\.|project\.)?(\w+))"
_DEFINED = re.compile(rf"\b(?:def|val|var|String)[ \t]+(\w+)[ \t]*=[ \t]*({_STRING})")
_LOOKED_UP = re.compile(rf"{_LOOK_UP}\Z")


def _uncommented(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or "", text)


def _block_at(text: str, start: int) -> str:
    """Return the arguments and the closure that begin here."""
    depth = 0
    for mark in re.finditer(rf"{_STRING}|[(){{}}]", text[start:]):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if not depth and not text[start + mark.end() :].lstrip(" ").startswith("{"):
            return text[start : start + mark.end()]
    return ""


def repositories(text: str) -> Iterator[tuple[str, str]]:
    """Yield each repository's URL and login. `${NAME}` stands for a variable or a property."""
    text = _uncommented(text)
    defined = {name: value[1:-1] for name, value in _DEFINED.findall(text)}
    for number, start in enumerate(_REPOSITORY.finditer(text)):
        block, found = _block_at(text, start.end()), {}
        for key, word in (("name",) * 2, ("url", "(?:url|setUrl)"), ("username",) * 2):
            found[key] = _value_of(_SET.format(word), block, defined)
        found["password"] = _value_of(_SET.format("password"), block, defined)
        found["url"] = found["url"] or _value_of(r"\A\(", block, defined)
        name = found.pop("name") or str(number)
        yield from ((f"repositories.{name}.{key}", each) for key, each in found.items() if each)


def _value_of(before: str, block: str, defined: dict[str, str]) -> str:
    if not (found := re.search(before + _VALUE, block)):
        return ""
    looked_up, literal, name = found.groups()
    if literal:
        return literal[1:-1]
    return f"${{{looked_up[1:-1]}}}" if looked_up else defined.get(name, f"${{{name}}}")


def without_credentials(text: str, is_credential: Callable[[str], bool]) -> str:
    """Return a script that names a repository, with a word in place of each possible secret.

    Any other script is left out, as all of them are where nothing needs them.
    """
    text = _uncommented(text)
    if not any(repositories(text)) or re.search("\"\"\"|'''|= */", text):
        return ""
    has_login = is_credential(re.sub(_STRING, "", text))

    def cleaned(found: re.Match[str]) -> str:
        line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        statement, value = re.split("[{;]", line)[-1], without_logins(found[0][1:-1])
        is_public = "://" in found[0] or _LOOKED_UP.search(statement)
        is_public = is_public or re.search(r"\b(name|classpath|id|include\w+)[ =(]*\Z", statement)
        is_secret = not is_public and (has_login or is_credential(line + found[0]))
        if value is None or is_secret or masked_text(value) != value:
            return f'"{PLACEHOLDER}"'
        return f"{found[0][0]}{value}{found[0][0]}"

    return re.sub(_STRING, cleaned, text)
