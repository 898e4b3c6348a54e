"""Works out which files the user's rules could decide differently from their folder.

Putting every file of a large tree to the policy is slow, and most rules name the files that they
are about. This reads the rules' text, which is all that a central OPA gives. In doubt, every file
counts.
"""

import functools
import re
from collections.abc import Iterator, Mapping

_TEXT = r'(?:"[^"\\\n]*"|`[^`\\\n]*`)'
_PATH = r"input\.action\.path"
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*"|`[^`]*`)|#.*')
_NAMES_A_PATH = re.compile(r"(?<!args\.)\bpath\b")
_BODY = re.compile(r".*?\sif (?:\{\n(.*)\n\}|([^\n]*))\s*", re.S)
_NOT_PLAIN = re.compile(r"\b(?:else|with)\b|\}\s*\{|\bnot *$|^\s*(?:[=!<>|&]|in\b)", re.M)
_KIND = re.compile(r'input\.action\.kind == "(\w+)"')
_ONLY_WRITES = re.compile(r"input\.action\.(?:removes|recursive)(?: == true)?")
_COMPARES = re.compile(
    rf"(?:startswith|endswith|contains)\({_PATH}, *{_TEXT}\)|{_PATH} == {_TEXT}"
    rf"|{_PATH} in [{{\[](?:{_TEXT},? *)+[}}\]]"
)
_GLOB = re.compile(rf"glob\.match\(({_TEXT}), *(?:null|\[[^\]]*\]), *{_PATH}\)")


def fragments(files: Mapping[str, str], kind: str) -> frozenset[str]:
    """Return texts of which a path must hold one to be decided differently from its folder.

    `kind` is `read` or `write`. The empty text, which every path holds, means any file.
    """
    own = (text for name, text in files.items() if re.fullmatch(r"paths/.*\.rego", name, re.S))
    return frozenset(fragment for text in own for fragment in _of_module(text, kind))


def rule_texts(module: str) -> list[str]:
    """Split a Rego file into its rules, without comments."""
    code = _STRING_OR_COMMENT.sub(lambda found: found[1] or "", module.replace("\r\n", "\n"))
    return re.split(r"(?m)^(?=[A-Za-z_])", code)


@functools.lru_cache(maxsize=512)
def _of_module(module: str, kind: str) -> tuple[str, ...]:
    return tuple(fragment for rule in rule_texts(module) for fragment in _of_rule(rule, kind))


def _of_rule(rule: str, kind: str) -> list[str]:
    only_allows = re.match(r"allow\b", rule) and not re.search(r"\bnot\b|!=", rule)
    if only_allows or not _NAMES_A_PATH.search(rule):
        return []
    needed = [""]
    for condition in _conditions(rule):
        if found := _KIND.fullmatch(condition):
            if found[1] != kind:
                return []
        elif _ONLY_WRITES.fullmatch(condition) and kind != "write":
            return []
        elif _COMPARES.fullmatch(condition):
            needed = [text[1:-1] for text in re.findall(_TEXT, condition)]
        elif found := _GLOB.fullmatch(condition):
            plain = re.split(r"[\[{]", found[1][1:-1])[0]
            # `/**/` can match a single slash.
            needed = [max((part.strip("/") for part in re.split(r"[*?]", plain)), key=len)]
    return needed


def _conditions(rule: str) -> Iterator[str]:
    """Yield the lines of a rule's body that must hold for it to fire."""
    body = _BODY.fullmatch(rule)
    if not body or _NOT_PLAIN.search(_STRING_OR_COMMENT.sub('""', rule)):
        return
    depth, continues = 0, False
    for line in filter(None, map(str.strip, (body[1] or body[2] or "").split("\n"))):
        if depth == 0 and not continues:
            yield line
        bare = _STRING_OR_COMMENT.sub('""', line)
        depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
        continues = bare.endswith(("=", " in", "`"))
