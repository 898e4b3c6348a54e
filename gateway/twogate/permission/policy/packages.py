"""Finds the rules that decide, and checks that no other `deny` is silently ignored."""

from collections.abc import Sequence

from twogate.permission.rego.syntax import (
    Definition,
    Module,
    Names,
    Ref,
    definitions_in,
    dotted,
    overlap,
    within,
)

ROOT = ("data", "twogate")
PACKS = (*ROOT, "packs")
RESERVED = (("data", "twogate_gateway"), ("data", "twogate_support"))
DECISIONS = ("allow", "ask", "deny")


def decides(rule: Definition) -> bool:
    """Whether this defines `allow`, `ask` or `deny` in a package under `twogate`."""
    return within(rule.module.package, ROOT) and rule.head[0] in DECISIONS


def default_id(package: Ref) -> str:
    """Return the id of a reason that gives none: its package's name, less `twogate`."""
    return dotted(package[2:] or package[1:])


def without_tests(modules: Sequence[Module]) -> list[Module]:
    """Return the modules that are not tests. Raises ConfigError if a decision needs a test."""
    kept = [module for module in modules if not _is_test(module)]
    tests = definitions_in(filter(_is_test, modules))
    for rule in tests:
        if rule.head[0] in ("ask", "deny"):
            raise rule.error(
                f"this `{rule.head[0]}` would be ignored, because tests never decide; move it to "
                "a file and a package whose names do not end in _test"
            )
    names = Names(modules)
    only_in_tests = {rule.path for rule in tests} - Names(kept).definitions.keys()
    for rule in definitions_in(kept):
        for ref, node in names.references(rule):
            if any(within(ref, path) for path in only_in_tests):
                raise rule.module.error(f"{dotted(ref)} is defined only in a test", node)
    return kept


def refuse_pack_names(modules: Sequence[Module]) -> None:
    """Refuse a user's module under `twogate.packs`, where it could alter a pack or be disabled."""
    for module in modules:
        paths = (module.package, *(rule.path for rule in module.definitions))
        if any(within(path, PACKS) for path in paths):
            cause = "twogate.packs is reserved for the shipped packs; choose another name"
            raise module.error(cause, module.tree["package"]["refr"])


def _is_test(module: Module) -> bool:
    in_test_package = any(str(part).endswith("_test") for part in module.package)
    return in_test_package or module.source.name.lower().endswith("_test.rego")


def deciding_rules(modules: Sequence[Module]) -> list[Definition]:
    """Return the first definition of each deciding `allow`, `ask` and `deny`, in a stable order."""
    used = _used(modules)
    deciding: dict[Ref, Definition] = {}
    for module in modules:
        if any(within(module.package, path) for path in RESERVED):
            cause = f"the package {dotted(module.package[1:])} is reserved for Twogate"
            raise module.error(cause, module.tree["package"]["refr"])
        for rule in module.definitions:
            if decides(rule):
                if rule.kind == "function":
                    raise rule.error(f"`{rule.head[0]}` must be a rule, not a function")
                deciding.setdefault((*module.package, rule.head[0]), rule)
            elif not set(rule.head).isdisjoint(DECISIONS):
                _require_use(rule, used)
    return [deciding[path] for path in sorted(deciding, key=dotted)]


def _require_use(rule: Definition, used: set[Ref]) -> None:
    package = rule.module.package
    if not any(overlap(ref, rule.path if within(package, ROOT) else package) for ref in used):
        raise rule.error(
            f"`{dotted(rule.head)}` in package {dotted(package[1:])} would be ignored: only "
            "allow, ask and deny in a package named twogate.NAME decide, and no such package uses "
            "this one. Rename it, or import it"
        )


def _used(modules: Sequence[Module]) -> set[Ref]:
    """Return all that the deciding packages import or refer to, directly or through libraries."""
    names = Names(modules)
    used: set[Ref] = set()
    waiting = set(modules)
    reached = {module for module in modules if within(module.package, ROOT)}
    while reached:
        waiting -= reached
        for module in reached:
            used.update(ref for rule in module.definitions for ref, _ in names.references(rule))
            # Importing `data.lib` is no use of every package beneath it.
            used.update(
                ref
                for ref in module.imports.values()
                if any(within(ref, other.package) for other in modules)
            )
        reached = {one for one in waiting if any(overlap(ref, one.package) for ref in used)}
    return used
