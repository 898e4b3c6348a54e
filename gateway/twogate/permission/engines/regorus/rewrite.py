"""Rewrites a policy for Regorus, and refuses what no rewrite can mend."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from twogate.permission.engines.regorus import USE_OPA
from twogate.permission.engines.regorus.support import SHARED, Support
from twogate.permission.engines.regorus.writer import Writer
from twogate.permission.rego.functions import ONLY_IN_OPA
from twogate.permission.rego.names import Names, uses
from twogate.permission.rego.syntax import Module, Source, descendants


@dataclass
class Program:
    """The rewritten text of each module, by its name."""

    texts: dict[str, str] = field(default_factory=lambda: {"support": SHARED})
    sources: dict[str, Source] = field(default_factory=dict)
    lines: dict[str, list[int]] = field(default_factory=dict)
    """For each line of a text, the line of the user's file that it came from."""
    probes: dict[str, dict[int, int]] = field(default_factory=dict)
    """The same, for the lines that are reached when a statement runs or a rule holds."""


def rewrite(modules: Sequence[Module], *, testing: bool = False, lenient: bool = False) -> Program:
    """Rewrite modules. `testing` adds coverage probes. `lenient` makes a failure undefined."""
    names, program = Names(modules), Program()
    mocked = {
        names.builtin(module, modifier["refr"], frozenset()) or ""
        for module in modules
        for definition in module.definitions
        for statement in definition.statements
        for modifier in statement.get("with_mods", ())
    }
    support = Support(mocked, lenient)
    for module in modules:
        name = module.source.name
        program.sources[name] = module.source
        marked = [line.split("\0") for line in Writer(module, names, support, testing).lines()]
        program.texts[name] = "\n".join(text for _, _, text in marked)
        program.lines[name] = [int(line) for line, _, _ in marked]
        program.probes[name] = {n: int(one[0]) for n, one in enumerate(marked, 1) if one[1]}
    for source, line, text in support.functions:
        name = f"support/{source.name}"
        program.sources[name] = source
        program.texts[name] = program.texts.get(name, "package twogate_support") + f"\n{text}"
        program.lines.setdefault(name, [1]).append(line)
    return program


def check_for_embedded(modules: Sequence[Module]) -> None:
    """Refuse what OPA can evaluate and the embedded engine cannot."""
    names = Names(modules)
    for module in modules:
        for node in descendants(module.tree["rules"]):
            index = node.get("RefBrack", {}).get("index", {}).get("Number")
            if index and re.fullmatch(r"[0-9]+\.0+", module.text_at(index["span"])):
                cause = "the embedded engine cannot tell an index such as 1.0 from 1"
                raise module.error(f"{cause}. {USE_OPA}", node)
        for use in (use for definition in module.definitions for use in uses(definition)):
            if "Call" in use.node or use.mocked:
                name = names.builtin(module, use.node, use.declared)
                if name in ONLY_IN_OPA:
                    cause = f"`{name}` exists in OPA, but not in the embedded engine"
                    raise module.error(f"{cause}. {USE_OPA}", use.node)
            elif module.has_newer_not and "Set" in use.node.get("NotExpr", {}).get("expr", ()):
                cause = "the embedded engine has no `not { ... }`; negate a rule"
                raise module.error(f"{cause}. {USE_OPA}", use.node)
