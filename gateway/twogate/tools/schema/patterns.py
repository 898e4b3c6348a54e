"""JSON Schema's regular expressions, which are ECMA-262's.

regress says what a pattern means, but it backtracks: `^(a+)+$` can take for ever.
So a pattern that RE2 can express with the same meaning is matched there, in linear time.
"""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache

import regress

from twogate.formats.regex import compile_re2
from twogate.formats.text import shorten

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
_LONGEST, _LONGEST_LINEAR, _MOST_QUICK_STEPS = 1 << 18, 1 << 13, 1 << 20
MUST_BE_QUICK = ContextVar("must_be_quick", default=False)
"""While set, a match that might take long raises TimeoutError before it begins."""


class PatternError(ValueError):
    """A pattern is too long or does not compile."""


def matches(pattern: str, text: str) -> bool:
    """Tell whether the pattern matches anywhere in the text."""
    return compile_pattern(pattern)(text) is not None


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Callable[[str], object]:
    """Return a search function, which returns None where there is no match."""
    if len(pattern) > _LONGEST:  # compiling cannot be interrupted either
        raise PatternError(f"a pattern is longer than the limit of {_LONGEST:,} characters")
    exact = _ecma(pattern)

    def backtracking(text: str) -> object:
        if MUST_BE_QUICK.get():
            raise TimeoutError
        return exact(text)

    return _linear(pattern) or backtracking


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
    """Compile the pattern with RE2, or return None if its meaning would differ there."""
    tokens = _TOKEN.findall(pattern)
    if "".join(tokens) != pattern or len(pattern) > _LONGEST_LINEAR:
        return None
    try:
        compiled = compile_re2("".join(map(_respell, tokens)).encode(), never_capture=True)
    except ValueError:
        return None
    longest_quick = _MOST_QUICK_STEPS // compiled.programsize

    def search(text: str) -> object:
        if len(text) > longest_quick and MUST_BE_QUICK.get():
            raise TimeoutError
        return compiled.search(text.encode())

    return search


def _respell(token: str) -> str:
    if not token.startswith("["):
        return _RESPELT.get(token, token)
    members = re.findall(r"\\.|.", token[1:], re.DOTALL)
    return "[" + "".join(_RESPELT_IN_CLASS.get(member, member) for member in members)
