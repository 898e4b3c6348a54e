"""`sprintf` and template strings, as OPA has them."""

import re
from decimal import Decimal
from typing import Any

from twogate.permission.engines.regorus import USE_OPA, values

_DIRECTIVE = re.compile(r"%([-+# 0]*)([0-9]*)(?:\.([0-9]*))?(?:\[([0-9]+)\])?(.?)", re.DOTALL)
_BASES = {"d": "d", "v": "d", "b": "b", "o": "o", "x": "x", "X": "X"}
_TYPES = {str: "string", int: "int", float: "float64"}


def template(shown: list[str]) -> str:
    """Fill in a template string. Each of its parts comes as the set of its values."""
    parts = values.read(shown)
    if any(len(part.items) > 1 for part in parts):
        raise ValueError("an expression in a template string has more than one value")
    found = [part.items[0] if part.items else "<undefined>" for part in parts]
    return "".join(one if isinstance(one, str) else values.as_rego(one) for one in found)


def sprintf(pattern: str, shown: list[str]) -> str:
    given = values.read(shown)
    if not isinstance(given, list):
        raise TypeError("the values must be an array")
    arguments = [_as_in_go(value) for value in given]
    used, reordered = 0, False

    def fill(directive: re.Match[str]) -> str:
        nonlocal used, reordered
        flags, width, precision, index, verb = directive.groups()
        if verb in ("%", ""):
            return verb or "%!(NOVERB)"
        if verb in "*[.TUOcp" or "#" in flags or (index and not 0 < int(index) <= len(given)):
            raise ValueError(f"the embedded engine has no {directive[0]}. {USE_OPA}")
        if index:
            used, reordered = int(index) - 1, True
        if used >= len(arguments):
            return f"%!{verb}(MISSING)"
        used += 1
        digits = None if precision is None else int(precision or 0)
        return _format(arguments[used - 1], verb, flags, int(width or 0), digits)

    text = _DIRECTIVE.sub(fill, pattern)
    if used < len(arguments) and not reordered:
        extras = (f"{_TYPES[type(one)]}={_format(one, 'v')}" for one in arguments[used:])
        text += f"%!(EXTRA {', '.join(extras)})"
    return text


def _as_in_go(value: Any) -> str | int | float:
    if values.is_number(value):
        return float(value) if isinstance(value, Decimal) else int(value)
    return value if isinstance(value, str) else values.as_rego(value)


def _format(
    value: str | float, verb: str, flags: str = "", width: int = 0, digits: int | None = None
) -> str:
    sign = ""
    if isinstance(value, str):
        text = _string(value, verb, flags, digits)
    else:
        text = _number(abs(value), verb, digits)
        sign = "-" if value < 0 else "+" if "+" in flags and verb != "v" else " " * (" " in flags)
        if isinstance(value, int) and digits is not None:
            flags = flags.replace("0", "")
    if text is None:
        return f"%!{verb}({_TYPES[type(value)]}={_format(value, 'v', flags, width, digits)})"
    if "-" in flags:
        return (sign + text).ljust(width)
    return sign + text.rjust(width - len(sign), "0") if "0" in flags else (sign + text).rjust(width)


def _string(value: str, verb: str, flags: str, digits: int | None) -> str | None:
    if verb in "xX":
        text = (" " * (" " in flags)).join(f"{byte:02x}" for byte in value.encode()[:digits])
        return text.upper() if verb == "X" else text
    if verb == "q" and "+" in flags:
        raise ValueError(f"the embedded engine has no %+q. {USE_OPA}")
    return values.quote(value[:digits]) if verb == "q" else value[:digits] if verb in "sv" else None


def _number(value: float, verb: str, digits: int | None) -> str | None:
    if isinstance(value, int):
        if verb == "q":
            raise ValueError(f"the embedded engine has no %q of an integer. {USE_OPA}")
        if verb not in _BASES:
            return None
        return "" if value == digits == 0 else format(value, _BASES[verb]).zfill(digits or 0)
    if verb in "eEfF":
        return format(value, f".{6 if digits is None else digits}{verb}")
    if verb in "bxXgG" or (verb == "v" and digits is not None):
        raise ValueError(f"the embedded engine has no such %{verb} of a fraction. {USE_OPA}")
    if verb != "v":
        return None
    exact = Decimal(repr(value))
    if -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return format(value, f".{len(exact.normalize().as_tuple().digits) - 1}e")
