"""Refuses, at load, the Rego that OPA can evaluate and the embedded engine cannot."""

import re
from collections.abc import Sequence

from twogate.permission.engines.regorus import USE_OPA
from twogate.permission.rego.functions import ONLY_IN_OPA
from twogate.permission.rego.names import Names, uses
from twogate.permission.rego.syntax import Module, descendants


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
