"""Finds tests that no call can pass, though every name in them exists."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.actions.shell.programs.registry import family, program_named
from twogate.actions.shell.state import ShellState
from twogate.config.settings import Settings
from twogate.errors import InputError
from twogate.formats.schema_fields import Found, json_type
from twogate.permission.rego.syntax import Ref, within
from twogate.sessions.labels import label_sources
from twogate.workbench.lint.fields import FieldChecks, input_path
from twogate.workbench.lint.findings import Finding, finding, misspelling
from twogate.workbench.lint.input_fields import ACTIONS, fields_of
from twogate.workbench.lint.traces import KIND, PROGRAM, FieldUse, Test, Trace, named, passes
from twogate.workbench.lint.values import Place

_SUBCOMMAND = ("action", "subcommand")
_OF_A_PUSH = ("force", "branches")
_TYPES = {"string": "text", "number": "a number", "boolean": "true or false"}
_TYPES |= {"array": "a list", "object": "an object"}
_VERBS = {"equals": "is never", "startswith": "never starts with"}
_VERBS |= {"endswith": "never ends with", "contains": "never contains"}
_LABEL, _HISTORY = ("session", "labels", None), ("session", "history")
_EARLIER_TOOL = (*_HISTORY, None, "tool")


def wrong_types(uses: Sequence[FieldUse], checks: FieldChecks) -> Iterator[Finding]:
    """Find fields compared only with literals of a type that they never have, in any tool."""
    groups: dict[tuple[object, ...], list[FieldUse]] = defaultdict(list)
    for use in uses:
        # A function may have one definition for each type.
        if use.literals and not (use.shared and use.field.assigned):
            groups[use.field.path, use.literals].append(use)
    for same in groups.values():
        field, literals = same[0].field, same[0].literals
        answers = (one for use in same for one in checks.look_up(use).values())
        each = [one.types for one in answers if isinstance(one, Found)]
        types = {name for one in each for name in one or ()} - {"null"}
        given = {json_type(one.value) for one in literals}
        # These are the usual ways to ask whether a field is there.
        is_probe = any(one.value in (None, "") for one in literals)
        if types and all(each) and types.isdisjoint(given) and not is_probe:
            cause = f"`{input_path(field.path)}` is {_words(types)}, but is compared with "
            place = min((one.place for one in literals), key=lambda one: one.line)
            yield finding(place, "wrong-type", cause + _words(given))


def _words(types: set[str]) -> str:
    return " or ".join(_TYPES.get(name, name) for name in sorted(types))


def wrong_forms(use: FieldUse) -> Iterator[Finding]:
    """Find text in a form that a fact of an action never has, such as a relative path."""
    path = use.field.path
    is_fact = path[:-1] in (("action",), ("actions", None))
    if use.how == "matched" and is_fact and (form := _FORMS.get(path[-1])):
        for literal in use.literals:
            text = literal.value
            # A name beside its other spellings does no harm.
            if any(str(text).endswith(f"/{one.value}") for one in use.literals if path == PROGRAM):
                continue
            if isinstance(text, str) and text and (why := form(use.test, text)):
                cause = f"`{input_path(path)}` {_VERBS[use.test]} `{text}`: {why}"
                yield finding(literal.place, "never-matches", cause)


def _path(test: Test, text: str) -> str | None:
    if text.startswith(("~/", "$HOME/")):
        return "it is absolute, with the home folder spelt out"
    if test in ("equals", "startswith") and not text.startswith("/"):
        return "it is absolute; use `endswith` or `contains`, with `input.action.in_workspace`"
    if test in ("equals", "endswith") and text.endswith("/") and text != "/":
        return "it has no slash at its end"
    if test != "contains" and re.search(r"/\*|\*\.", text):
        return "`*` is a wildcard only in `glob.match`"
    return None


def _host(test: Test, text: str) -> str | None:
    if "/" in text or re.fullmatch(r"[^:]*\.[^:]*:\d+|localhost:\d+", text):
        return "it is a bare name or address, with no scheme, path or port"
    if text.startswith("*.") or (test == "equals" and text.startswith(".")):
        return f'for subdomains, use `endswith` with "{text.lstrip("*")}"'
    return "it is in lower case" if text != text.lower() else None


def _program(test: Test, text: str) -> str | None:
    if re.match(r"[\w.+-]+ +\S", text) and test in ("equals", "startswith"):
        return "it is the program alone; test `subcommand` or `args` for the rest"
    bare = program_named(text, ShellState("/")) if test == "equals" else text
    if bare != text and "/" not in bare:
        return f"a system's program goes by its bare name, `{bare}`"
    if text.startswith(("./", "~/")) and test in ("equals", "startswith"):
        return "a program's path is absolute; use `endswith`"
    return None


def _subcommand(_: Test, text: str) -> str | None:
    return "it is one word; test `args` for the rest" if re.search(r"\S \S", text) else None


_FORMS: dict[str | None, Callable[[Test, str], str | None]] = {
    "path": _path,
    "cwd": _path,
    "host": _host,
    "program": _program,
    "subcommand": _subcommand,
}


def mixed_kinds(trace: Trace) -> Iterator[Finding]:
    """Find a body that needs facts which no one kind of action has together."""
    tests = [one for one in trace.conditions if one.path == KIND]
    possible = {kind for kind in ACTIONS if all(one.holds(kind) for one in tests)}
    programs = sorted(str(one) for one in named(trace.conditions, PROGRAM))
    left, first = possible, None
    for path, place in _needed_facts(trace):
        having = {kind for kind in possible if path[1] in fields_of(kind)}
        if not having:
            continue  # It is reported as an unknown field.
        if first and left.isdisjoint(having):
            cause = (
                f"no action has both `{input_path(first)}` ({' or '.join(sorted(left))}) and "
                f"`{input_path(path)}` ({' or '.join(sorted(having))}), and a rule sees one action "
                "at a time"
            )
            yield finding(place, "never-matches", cause)
            return
        if path[1] in _OF_A_PUSH and programs and "git" not in map(family, programs):
            cause = f"only `git push` has `{input_path(path)}`; test `input.action.args`"
            yield finding(place, "never-matches", cause)
        if not left <= having:
            left, first = left & having, path


def _needed_facts(trace: Trace) -> list[tuple[Ref, Place]]:
    fields = (use.field for use in trace.uses if use.how == "read" and use.needed)
    facts = [(one.path[:2], one.place) for one in fields if one.path[:1] == ("action",)]
    return sorted((f for f in facts if f[0][1:]), key=lambda f: (f[1].line, str(f[0])))


def null_subcommand(use: FieldUse, paths: Paths) -> Iterator[Finding]:
    """Find a test of `subcommand` for a program that never has one."""
    if use.field.path != _SUBCOMMAND or not any(one.value for one in use.literals):
        return
    tests = [one for one in use.scope if one.path == PROGRAM]
    spelt = (one for one in named(tests, PROGRAM) if all(test.holds(one) for test in tests))
    programs = sorted(one for one in spelt if isinstance(one, str) and " " not in one)
    lacking = [one for one in programs if not _has_subcommand(one, paths)]
    if lacking and (use.needed or lacking == programs):
        cause = (
            f"`input.action.subcommand` is always null for {', '.join(lacking)}; "
            "test `input.action.args`"
        )
        yield finding(use.field.place, "never-matches", cause, "input.action.args")


def _has_subcommand(program: str, paths: Paths) -> bool:
    """Ask the shell's analysis, so that there is no second list of programs to maintain."""
    name = shlex.quote(family(program))
    try:
        actions = command_actions(f"{name} a; {name} -m a", paths, "/")
    except InputError:
        return False
    return any(action.facts.get("subcommand") for action in actions)


def never_remembered(uses: Sequence[FieldUse], settings: Settings) -> Iterator[Finding]:
    """Find tests of labels or history that the config never lets a session have."""
    labels, remembered = label_sources(settings), settings.session.remember
    for use in uses:
        path = use.field.path
        if use.how == "read" and within(path, _HISTORY) and not remembered:
            cause = "the history is always empty; list its tools under session.remember"
            yield finding(use.field.place, "not-remembered", cause)
        if use.constant is None or not isinstance(text := use.constant.value, str):
            continue
        place = use.constant.place
        if path == _LABEL and not any(passes(use.test, name, text) for name in labels):
            cause = f"nothing in session.labels gives the label `{text}`"
            yield misspelling(place, "unknown-label", cause, text, labels)
        is_listed = any(passes(use.test, name, text) for name in remembered)
        if path == _EARLIER_TOOL and remembered and not is_listed:
            cause = f"the history never holds `{text}`, which is not in session.remember"
            yield misspelling(place, "not-remembered", cause, text, remembered)
