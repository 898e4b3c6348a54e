"""OPA's arithmetic, which keeps 64 binary digits where Regorus keeps 53.

So `0.1 + 0.2` is 0.3, while `1.1 * 3` is a little more than 3.3. A result that no float holds is
given as a float that compares in the same way with any number of up to 15 digits.
"""

import math
import operator
import re
from decimal import Context, Decimal
from fractions import Fraction

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIZE = re.compile(rf"(?P<amount>{_DECIMAL.pattern})(?:(?P<unit>[kmgtpe])(?P<binary>i?)b?)?")
_ROUNDINGS = ("ROUND_HALF_EVEN", "ROUND_DOWN", "ROUND_UP")

stands_for: dict[float, Decimal] = {}
"""The result in OPA that each such float stands for. It lasts for one evaluation."""


def read(text: str) -> int | Decimal:
    """Read a number as Regorus prints it."""
    if "." not in text:
        return int(text)
    return stands_for.get(float(text)) or Decimal(text)


def calculate(sign: str, operands: str) -> int | float:
    left, _, right = operands[1:-1].partition(", ")
    if not (_DECIMAL.fullmatch(left) and _DECIMAL.fullmatch(right)):
        raise TypeError(f"`{sign}` needs two numbers")
    return combine(sign, [read(left), read(right)])


def combine(sign: str, values: list[int | Decimal]) -> int | float:
    if sign in "/%" and not values[1]:
        raise ValueError("division by zero")
    whole = [value for value in values if isinstance(value, int)]
    if sign == "%":
        if len(whole) != 2:
            raise ValueError("`%` needs two integers")
        return abs(whole[0]) % abs(whole[1]) * (-1 if whole[0] < 0 else 1)
    if sign != "/" and len(whole) == len(values) and all(abs(one) < 1 << 62 for one in whole):
        exact = math.prod(whole) if sign == "*" else sum(whole) if sign == "+" else None
        exact = whole[0] - whole[1] if exact is None else exact
        if abs(exact) < 1 << 63:
            return exact
    total = _rounded(Fraction(values[0]))
    for value in values[1:]:
        total = _rounded(_OPERATIONS[sign](total, _rounded(Fraction(value))))
    return _for_regorus(total)


def to_number(value: object) -> int | float:
    if value is None or isinstance(value, bool):
        return int(bool(value))
    if isinstance(value, int | float):
        return value
    if not isinstance(value, str) or not _DECIMAL.fullmatch(value) or math.isinf(float(value)):
        raise ValueError("the value is not a number")
    return int(value) if value.lstrip("+-").isdigit() else float(value)


def parse_bytes(text: str) -> int:
    found = _SIZE.fullmatch(text.lower().replace('"', ""))
    if not found or abs(float(found["amount"])) >= 1 << 64:
        raise ValueError("expected a number with a unit such as KB or MiB")
    unit = (1024 if found["binary"] else 1000) ** " kmgtpe".index(found["unit"] or " ")
    return int(_rounded(_rounded(Fraction(found["amount"])) * unit))


def _rounded(value: Fraction) -> Fraction:
    if not value:
        return value
    scale = Fraction(2) ** (64 - value.numerator.bit_length() + value.denominator.bit_length())
    if abs(value) * scale >= 1 << 64:
        scale /= 2
    return round(value * scale) / scale


def _shortest(value: Fraction) -> Decimal:
    """Return the decimal with the fewest digits that reads back as this value."""
    candidates = (
        Context(digits, rounding).divide(value.numerator, value.denominator)
        for digits in (15, 16, 17, 18, 19, 20, 21)
        for rounding in _ROUNDINGS[: 1 if digits < 19 else 3]
    )
    return next(one for one in candidates if _rounded(Fraction(one)) == value).normalize()


def _for_regorus(value: Fraction) -> int | float:
    if value.denominator == 1:
        return value.numerator if -(1 << 63) <= value < 1 << 64 else float(value)
    exact = _shortest(value)
    nearest = float(exact)
    if Decimal(repr(nearest)) == exact:
        return nearest
    if (short := Decimal(f"{nearest:.15g}")) == Decimal(repr(nearest)):
        nearest = math.nextafter(nearest, math.inf if exact > short else -math.inf)
    stands_for[nearest] = exact
    return nearest
