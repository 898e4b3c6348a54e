"""What a rule does with `input`, and for which calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from twogate.permission.rego.syntax import Ref, within
from twogate.workbench.lint.values import Constant, Field

Test = Literal["equals", "startswith", "endswith", "contains"]
How = Literal["read", "compared", "relied_on", "missed", "matched", "ordered"]
NAME, SERVER = ("tool", "name"), ("tool", "server")
KIND, PROGRAM = ("action", "kind"), ("action", "program")
SELECTORS: tuple[Ref, ...] = (NAME, SERVER, KIND, PROGRAM)


@dataclass(frozen=True)
class Condition:
    """The rule applies only if one of the SELECTORS passes `test` against one of `texts`."""

    path: Ref
    test: Test
    texts: frozenset[object]
    negated: bool = False

    def holds(self, value: object) -> bool:
        return any(passes(self.test, value, text) for text in self.texts) != self.negated


def passes(test: Test, value: object, text: object) -> bool:
    if test == "equals" or not (isinstance(value, str) and isinstance(text, str)):
        return value == text
    if test == "contains":
        return text in value
    return value.startswith(text) if test == "startswith" else value.endswith(text)


@dataclass(frozen=True)
class FieldUse:
    """One use of a field of `input`.

    `how` is `read` for any use; `compared` for one with `constant`; `relied_on` for one that an
    absent field defeats, such as `!=`; `missed` if the rule holds when the field is absent; and
    `matched` or `ordered` if the field alone is compared with `literals`, by `test` or by size.
    """

    how: How
    field: Field
    constant: Constant | None = None
    test: Test = "equals"
    scope: frozenset[Condition] = frozenset()
    needed: bool = True
    """The rule cannot hold by another way."""
    shared: bool = False
    """It is read in one of a helper's several definitions, which may be meant for other callers."""
    literals: frozenset[Constant] = frozenset()


@dataclass
class Trace:
    uses: set[FieldUse] = field(default_factory=set)
    conditions: set[Condition] = field(default_factory=set)
    present: set[Ref] = field(default_factory=set)
    """Fields that the rule tests for, so that it is plainly about calls that have them."""

    def add(self, other: "Trace") -> None:
        self.uses |= other.uses
        self.conditions |= other.conditions
        self.present |= other.present

    def add_optional(self, other: "Trace") -> None:
        """Add what may fail without harm: the inside of a `not` or of a comprehension."""
        kept = (use for use in other.uses if use.how not in ("relied_on", "missed"))
        self.uses.update(replace(use, needed=False) for use in kept)

    def close(self) -> Self:
        """End a body: its conditions now apply to all of its uses."""
        self.uses = {
            use if use.shared else replace(use, scope=use.scope | self.conditions)
            for use in self.uses
            if use.how != "relied_on" or not self._is_guarded(use.field.path)
        }
        return self

    def _is_guarded(self, path: Ref) -> bool:
        return any(within(tested, path) for tested in self.present)


def either(branches: Sequence[Trace]) -> Trace:
    """Combine the traces of a rule's alternative definitions."""
    if len(branches) <= 1:
        return branches[0] if branches else Trace()
    uses = {
        replace(use, needed=False, shared=use.how in ("read", "matched", "ordered"))
        for branch in branches
        for use in branch.uses
    }
    shared = set.intersection(*(branch.conditions for branch in branches))
    for path in SELECTORS:
        each = [named(branch.conditions, path) for branch in branches]
        if all(each):
            shared.add(Condition(path, "equals", frozenset().union(*each)))
    return Trace(uses, shared, set().union(*(branch.present for branch in branches)))


def named(conditions: Iterable[Condition], path: Ref) -> frozenset[object]:
    """Return the values that these conditions require a selector to equal."""
    spelt = (c for c in conditions if c.path == path and c.test == "equals" and not c.negated)
    return frozenset().union(*(condition.texts for condition in spelt))
