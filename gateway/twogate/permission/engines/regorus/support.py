"""The Rego that stands in for builtins which Regorus answers differently from OPA."""

import json
from collections.abc import Collection, Sequence

from twogate.permission.rego.syntax import Source

PACKAGE = "data.twogate_support"

# A set of objects and a long integer have no way into Python, so such values travel as text.
# Regorus counts a string in UTF-16 units, and puts sets before objects.
SHARED = """package twogate_support

shown(x) := [sprintf("%v", [[x]]), json.marshal(x)]

countable(x) := twogate_one_unit_each(x) if is_string(x) else := x

iterable(x) := x if type_name(x) in {"array", "object", "set"}

compare(a, b) := 0 if a == b else := -1 if {
	(a < b) != ({type_name(a), type_name(b)} == {"object", "set"})
} else := 1

has_member(x, xs) := x in xs

has_entry(key, x, xs) := (key, x in xs)
"""
_ARITHMETIC = {"plus": "+", "minus": "-", "mul": "*", "div": "/", "rem": "%"}
_FORMS = {
    "and": "({0} & {1})",
    "or": "({0} | {1})",
    "array.slice": "array.slice({0}, twogate_integer({1}), twogate_integer({2}))",
    "time.parse_rfc3339_ns": "time.parse_rfc3339_ns(twogate_timestamp({0}))",
    "count": "count(@.countable({0}))",
    "json.marshal": "twogate_marshal(@.shown({0}))",
    "product": "twogate_product(@.shown({0}))",
    "sprintf": "twogate_sprintf({0}, @.shown({1}))",
    "sum": "twogate_sum(@.shown({0}))",
    "twogate_template": "twogate_template(@.shown({0}))",
    "units.parse": "units.parse(twogate_amount({0}))",
    **{
        name: f'twogate_calculate("{sign}", sprintf("%v", [[{{0}}, {{1}}]]))'
        for name, sign in _ARITHMETIC.items()
    },
}
# These take more than one expression.
_BODIES = {
    "minus": "x0 - x1 if { is_set(x0); is_set(x1) } else := @",
    "json.patch": 'x if { x := @ } else := twogate_fail("the patch does not apply")',
    "object.subset": (
        "false if { x0 == []; is_set(x1) } "
        'else := @ if { [type_name(x0), type_name(x1)] in {["array", "array"], ["array", "set"], '
        '["set", "set"], ["object", "object"]} } '
        'else := twogate_fail("these types cannot be compared")'
    ),
    "time.format": (
        '@ if { not x0[2] == "RFC3339Nano"; x0[2] } '
        r"else := regex.replace(@, `(\.\d*[1-9])0+([-+Z])`, `$1$2`)"
    ),
    **dict.fromkeys(
        (f"{name}is_valid" for name in ("base64.", "json.", "net.cidr_", "semver.", "yaml.")),
        "@ if { is_string(x0) } else := false",
    ),
}


class Support:
    """Writes calls of builtins, and collects the functions that they need.

    Such a function is made for each call, so that an error in it has the line of the call.
    """

    def __init__(self, mocked: Collection[str], lenient: bool) -> None:
        self._mocked, self._lenient = mocked, lenient
        self._shared: dict[str, str] = {}
        self.functions: list[tuple[Source, int, str]] = []

    def call(self, name: str, arguments: Sequence[str], source: Source, line: int) -> str:
        if name in self._mocked:
            return f"{self.function(name, len(arguments), source, line)}({', '.join(arguments)})"
        return self._call(name, arguments, source, line)

    def function(self, name: str, arity: int, source: Source, line: int) -> str:
        """Return the one function that stands for a builtin, which `with` can replace or use."""
        if name not in self._shared:
            body = self._call(name, _parameters(arity), source, line)
            self._shared[name] = self._define(arity, body, source, line)
        return self._shared[name]

    def _call(self, name: str, arguments: Sequence[str], source: Source, line: int) -> str:
        if name not in _BODIES and not self._lenient:
            return _direct(name, arguments)
        names = _parameters(len(arguments))
        body = _BODIES.get(name, "@").replace("@", _direct(name, names))
        function = self._define(len(names), body, source, line)
        if self._lenient:
            listed = ", ".join(names)
            trial = f"twogate_succeeds({json.dumps(function)}, {PACKAGE}.shown([{listed}]))"
            function = self._define(len(names), f"{function}({listed}) if {trial}", source, line)
        return f"{function}({', '.join(arguments)})"

    def _define(self, arity: int, body: str, source: Source, line: int) -> str:
        name = f"f{len(self.functions)}"
        self.functions.append((source, line, f"{name}({', '.join(_parameters(arity))}) := {body}"))
        return f"{PACKAGE}.{name}"


def _parameters(arity: int) -> list[str]:
    return [f"x{number}" for number in range(arity)]


def _direct(name: str, arguments: Sequence[str]) -> str:
    if name in _FORMS:
        return _FORMS[name].replace("@", PACKAGE).format(*arguments)
    return f"{name}({', '.join(arguments)})"
