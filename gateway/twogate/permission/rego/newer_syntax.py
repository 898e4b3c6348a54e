"""Turns syntax that Regorus cannot parse into syntax that it can. Lines keep their numbers."""

import json
import re

from twogate.permission.rego.functions import TEMPLATE

_TOKEN = re.compile(r'#[^\n]*+|\$["`]|"(?>(?:[^"\\\n]++|\\.)*)"|`[^`]*+`|[{}]')
_TEXT = {'"': re.compile(r'(?>(?:[^"\\{\n]++|\\.)*)'), "`": re.compile(r"(?>(?:\\\{|[^`{])*)")}
_BARE_FUNCTION = re.compile(r"^[\w.]+\([^()\n]*\)(?=[ \t]*$)(?!\s*(?:if\b|[:={]))", re.MULTILINE)
_UNFINISHED = re.compile(r"(?:\b(?:if|not|in|as|contains)|[-+*/%=<>|&,])$")
_ESCAPE = re.compile(r"\\(.)")


def parsable(text: str) -> str:
    """Spell out template strings, and functions that have no body."""
    if '$"' in text or "$`" in text:
        text = _code(text, 0, in_template=False)[0]
    return _complete_functions(text)


def _complete_functions(text: str) -> str:
    """Add `:= true` to a line such as `harmless("ls")`, which defines a function."""
    code = _TOKEN.sub(_blanked, text)
    for found in reversed(list(_BARE_FUNCTION.finditer(code))):
        before = code[: found.start()].rstrip()
        depth = sum(map(before.count, "([{")) - sum(map(before.count, ")]}"))
        if not depth and not _UNFINISHED.search(before[-10:]):
            text = f"{text[: found.end()]} := true{text[found.end() :]}"
    return text


def _blanked(token: re.Match[str]) -> str:
    return token[0] if token[0] in "{}" else (" " if token[0][0] == "#" else "_") * len(token[0])


def _code(text: str, position: int, in_template: bool) -> tuple[str, int]:
    """Convert code up to the end of the text, or past the brace that ends a template's part."""
    pieces, depth = [], 0
    while found := _TOKEN.search(text, position):
        pieces.append(text[position : found.start()])
        token, position = found[0], found.end()
        depth += (token == "{") - (token == "}")
        if in_template and depth < 0:
            return "".join(pieces), position
        if token[0] == "$":
            token, position = _template(text, position, token[1])
        pieces.append(token)
    return "".join(pieces) + text[position:], len(text)


def _template(text: str, position: int, quote: str) -> tuple[str, int]:
    parts = []
    while found := _TEXT[quote].match(text, position):
        if quote == "`":
            plain = json.dumps(found[0].replace("\\{", "{"), ensure_ascii=False)
            plain += "\n" * found[0].count("\n")
        else:
            plain = _ESCAPE.sub(lambda one: "{" if one[1] == "{" else one[0], f'"{found[0]}"')
        parts.append(f"{{{plain}}}")
        position = found.end() + 1
        if text[found.end() : position] != "{":
            break
        expression, position = _code(text, position, in_template=True)
        name = f"__twogate_part{position}"
        parts.append(f"{{{name} | {name} := {expression}}}")
    closed = text[position - 1 : position] == quote
    return (f"{TEMPLATE}([{', '.join(parts)}])" if closed else "$"), position
