"""What a rule does with `input` and for which calls, as each of its comparisons tells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from twogate.permission.rego.syntax import Ref, within
from twogate.workbench.lint.values import (
    Computed,
    Constant,
    Field,
    KeyOf,
    Values,
    constants,
    fields_in,
)

Test = Literal["equals", "startswith", "endswith", "contains"]
How = Literal["read", "compared", "relied_on", "missed", "matched", "ordered"]
NAME, SERVER = ("tool", "name"), ("tool", "server")
KIND, PROGRAM = ("action", "kind"), ("action", "program")
SELECTORS: tuple[Ref, ...] = (NAME, SERVER, KIND, PROGRAM)
_MATCHES = ("Eq", "Ne", "In", "Key")
_ORDERINGS = ("Lt", "Le", "Gt", "Ge")
_PLAIN_START = {
    "glob.match": re.compile(r"([^*?\[{\\]+)"),
    "regex.match": re.compile(r"\^(?!.*\|)((?:[\w~/: -](?![*?{]))+)"),
}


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


@dataclass(frozen=True)
class Comparison:
    operator: str
    """One of Rego's, or `In`, `Key`, `Call`, `Function`, or `True` for a value by itself."""
    left: Values
    right: Values = frozenset()
    test: Test = "equals"

    def sides(self) -> Iterator[tuple[Values, Values]]:
        yield self.left, self.right
        if self.test == "equals":
            yield self.right, self.left


def note(trace: Trace, comparison: Comparison, *, needed: bool = False) -> None:
    """Record the names that are compared, whatever becomes of the answer."""
    if comparison.operator == "True":
        for one in (value for value in comparison.left if isinstance(value, Field)):
            trace.uses.add(FieldUse("compared", one, Constant(True, one.place), needed=needed))
    if comparison.operator in (*_MATCHES, *_ORDERINGS):
        note_literals(trace, comparison, needed=needed)
    if comparison.operator not in _MATCHES:
        return
    for subjects, others in comparison.sides():
        # A stand-in for an absent field is compared too, and is no name.
        stand_ins = [one.value for one in subjects if isinstance(one, Constant)]
        for other in others:
            if not isinstance(other, Constant) or other.value in stand_ins:
                continue
            is_name = isinstance(other.value, str) and comparison.test == "equals"
            for subject in subjects:
                if isinstance(subject, Field):
                    use = FieldUse("compared", subject, other, comparison.test, needed=needed)
                    trace.uses.add(use)
                elif isinstance(subject, KeyOf) and is_name:
                    key = Field((*subject.field.path, str(other.value)), other.place)
                    trace.uses.add(FieldUse("read", key, needed=False))


def note_literals(trace: Trace, comparison: Comparison, *, needed: bool = False) -> None:
    for subjects, others in comparison.sides():
        fields = [one for one in subjects if not isinstance(one, Constant)]
        stand_ins = [one.value for one in subjects if isinstance(one, Constant)]
        literals = frozenset(
            one for one in others if isinstance(one, Constant) and one.value not in stand_ins
        )
        if literals and len(fields) == 1 and isinstance(field := fields[0], Field):
            how: How = "ordered" if comparison.operator in _ORDERINGS else "matched"
            use = FieldUse(how, field, test=comparison.test, needed=needed, literals=literals)
            trace.uses.add(use)


def note_pattern(trace: Trace, builtin: str, operands: Sequence[Values]) -> None:
    """Record the plain text that a glob or an anchored regular expression starts with."""
    if (plain := _PLAIN_START.get(builtin)) and len(operands) > 1:
        starts = frozenset(
            replace(one, value=found[1])
            for one in operands[0]
            if isinstance(one, Constant) and (found := plain.match(str(one.value)))
        )
        subject = operands[2 if builtin == "glob.match" and operands[2:] else 1]
        note_literals(trace, Comparison("In", subject, starts, "startswith"))


def asks_for_failure(comparison: Comparison) -> bool:
    """Whether it is like `helper == false`, which holds only when the helper's body does not."""
    sides = {constants(comparison.left), constants(comparison.right)}
    wanted = {frozenset({True, False}), frozenset({comparison.operator == "Ne"})}
    return comparison.operator in ("Eq", "Ne") and sides == wanted


def require(trace: Trace, comparison: Comparison, *, negated: bool) -> None:
    """Record a comparison that a body depends on."""
    operator, both = comparison.operator, comparison.left | comparison.right
    note(trace, comparison, needed=operator != "Ne" and not negated)
    if operator in _MATCHES:
        _narrow(trace, comparison, negated=negated != (operator == "Ne"))
    if negated and operator in ("True", "Eq"):
        # These stay inside their `not`, so that an absent field makes it true.
        inside = frozenset(one for one in both if isinstance(one, Field) and not one.assigned)
        trace.uses.update(FieldUse("missed", one) for one in inside)
        rely_on(trace, both - inside)
    elif negated or (operator in ("Ne", *_ORDERINGS) and not _asks_if_present(comparison)):
        rely_on(trace, both)
    elif operator != "Function":
        trace.present.update(one.path for one in fields_in(both))
    _note_absence(trace, comparison, negated=negated != (operator == "Ne"))


def rely_on(trace: Trace, values: Values) -> None:
    """Record that the rule does not fire if a field in these values is absent."""
    trace.uses.update(FieldUse("relied_on", one) for one in fields_in(values))


def _narrow(trace: Trace, comparison: Comparison, *, negated: bool) -> None:
    """Record a test of the tool, the server, the kind or the program as a condition."""
    for subjects, others in comparison.sides():
        subject = next(iter(subjects)) if len(subjects) == 1 else None
        texts = constants(others)
        # `x != y` holds for every x if y can be one thing or another.
        if not texts or (negated and len(texts) > 1 and comparison.operator in ("Eq", "Ne")):
            continue
        if isinstance(subject, Field) and subject.path in SELECTORS:
            trace.conditions.add(Condition(subject.path, comparison.test, texts, negated))


def _asks_if_present(comparison: Comparison) -> bool:
    """Whether it only tests for presence, as `x != null` and `count(x) > 0` do."""
    texts = constants(comparison.right)
    if all(isinstance(one, Computed) for one in comparison.left) and texts == frozenset({0}):
        return comparison.operator in ("Ne", "Gt")
    are_empty = (text is None or text is False or text == "" for text in texts or ())
    return comparison.operator == "Ne" and bool(texts) and all(are_empty)


def _note_absence(trace: Trace, comparison: Comparison, *, negated: bool) -> None:
    """Record tests such as `"x" in object.keys(y)` and `object.get(y, "x", null) == null`."""
    for subjects, others in comparison.sides():
        texts = constants(others) or frozenset()
        stand_in = any(isinstance(one, Constant) and one.value in texts for one in subjects)
        for subject in subjects:
            if isinstance(subject, KeyOf):
                paths = [(*subject.field.path, text) for text in texts if isinstance(text, str)]
                if negated:
                    missed = (replace(subject.field, path=path) for path in paths)
                    trace.uses.update(FieldUse("missed", one) for one in missed)
                else:
                    trace.present.update(paths)
            elif isinstance(subject, Field) and stand_in and comparison.operator in ("Eq", "Ne"):
                if negated:
                    trace.present.add(subject.path)
                else:
                    trace.uses.add(FieldUse("missed", subject))
