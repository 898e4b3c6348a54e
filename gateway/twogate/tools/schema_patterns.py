"""JSON Schema's regular expressions, which are ECMA-262's.

regress says what a pattern means, but it backtracks: `^(a+)+$` can hold the gateway for ever.
So a pattern that RE2 can express with the same meaning is matched there, in linear time.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import re2
import regress

from twogate.text import shorten

_SPACES = r"\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}"
_ESCAPE = r"\\(?:[dDwWtnrfv!-/:-@\[-`{-~]|x[0-9a-fA-F]{2})"
_MEMBER = rf"(?:{_ESCAPE}|[^\\\]])"
_TOKEN = re.compile(
    rf"""\[\^?+(?>(?:{_MEMBER}|(?<!-)\\s(?!-[^\]]))+)\]   # a class
    | {_ESCAPE} | \\[sSb] | \(\?: | \((?!\?)
    | \{{(?:0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*)?)?\}}
    | [^\\\[\](){{}}] | \)""",
    re.VERBOSE,
)
_RESPELT = {".": r"[^\n\r\x{2028}\x{2029}]", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
_RESPELT_IN_CLASS = {r"\s": _SPACES, "[": r"\["}


class PatternError(ValueError):
    pass


def matches(pattern: str, text: str) -> bool:
    return compile_pattern(pattern)(text) is not None


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Callable[[str], object]:
    """A search function, which returns None where there is no match."""
    exact = _ecma(pattern)
    return _linear(pattern) or exact


def _ecma(pattern: str) -> Callable[[str], object]:
    try:
        return regress.Regex(pattern, "u").find
    except regress.RegressError:
        pass  # Unicode mode refuses needless escapes such as \_, which real schemas have
    try:
        return regress.Regex(pattern).find
    except regress.RegressError as error:
        cause = f"the pattern {shorten(pattern, 80)!r} does not compile: {error}"
        raise PatternError(cause) from error


def _linear(pattern: str) -> Callable[[str], object] | None:
    tokens = _TOKEN.findall(pattern)
    if "".join(tokens) != pattern:
        return None
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile("".join(map(_respell, tokens)).encode(), options)
    except re2.error:
        return None
    return lambda text: compiled.search(text.encode())


def _respell(token: str) -> str:
    if not token.startswith("["):
        return _RESPELT.get(token, token)
    members = re.findall(r"\\.|.", token[1:], re.DOTALL)
    return "[" + "".join(_RESPELT_IN_CLASS.get(member, member) for member in members)
