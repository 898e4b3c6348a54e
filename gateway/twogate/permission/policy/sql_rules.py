"""Works out whether the user's rules decide on SQL statements.

A well-known server's statements become actions with no word in the config. Rules that know only of
its tools must go on deciding for them. This reads the rules' text, and in doubt says yes.
"""

import functools
import re
from collections.abc import Mapping

from twogate.permission.policy.path_rules import rule_texts

_NOT_OF_AN_ACTION = re.compile(
    r"""\bdata(?:\.\w+)+|\bargs(?:\.\w+|\[["`]\w+["`]\]|, *["`]\w+["`])"""
    r"""|\btool\.(?:name|server) *== *["`]\w+["`]"""
)
_ONLY_OF_SQL = re.compile(r"""["`.](?:sql|(?:qualified_)?tables|functions)\b(?![-/])""")
_OWN = re.compile(r"paths/.*(?<!_test)\.\w+", re.S)
_SHARED_FIELD = re.compile(r"\b(?:read_only|operation)\b")
_OF_ANOTHER_KIND = re.compile(r"""\.kind (?:== |in [{\[])["`]""")


def decides_on_sql(files: Mapping[str, str]) -> bool:
    """Whether a rule of the user's, or its data, names the kind `sql` or one of its fields."""
    own = ((name, text) for name, text in files.items() if _OWN.fullmatch(name))
    return any(_names_sql(text, is_rego=name.endswith(".rego")) for name, text in own)


@functools.lru_cache(maxsize=512)
def _names_sql(text: str, *, is_rego: bool) -> bool:
    if not is_rego:
        return re.search(r"\bsql\b", text) is not None
    rules = (_NOT_OF_AN_ACTION.sub("", rule) for rule in rule_texts(text))
    return any(map(_rule_names_sql, rules))


def _rule_names_sql(rule: str) -> bool:
    if rule.startswith("package"):
        return False
    # A string of several words is a reason or a pattern, and no field's name.
    code = re.sub(r'"(?:\\.|[^"\\\n])*"|`[^`]*`', lambda s: s[0] if " " not in s[0] else '""', rule)
    is_shared = _SHARED_FIELD.search(code) and not _OF_ANOTHER_KIND.search(code)
    return bool(is_shared or _ONLY_OF_SQL.search(code))
