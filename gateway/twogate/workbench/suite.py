"""`policy test`: runs a policy's Rego tests, and puts its tables' cases to a gateway."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from twogate.config.settings import BUILTIN_TOOLS, Settings
from twogate.errors import ConfigError, GatewayError, InputError
from twogate.formats.text import nearest
from twogate.model import JsonObject, Status
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import isolation_facts
from twogate.pipeline.gateway import Gateway
from twogate.stages import Judged
from twogate.tools.catalogue import Catalogue
from twogate.views.action import action_heading
from twogate.workbench.rego_tests import RegoTestRun, run_rego_tests
from twogate.workbench.subject import Subject
from twogate.workbench.tables import Case, Table, read_table, with_stand_ins


@dataclass(frozen=True)
class Report:
    results: list[JsonObject]
    """Each has `name`, `result`, `file`, `line` and `message`."""
    rego: RegoTestRun

    def coverage(self, threshold: float | None) -> JsonObject:
        """Return the coverage in the shape of a test, which fails below the threshold."""
        files = self.rego.coverage
        covered = sum(len(file.covered) for file in files)
        total = covered + sum(len(file.not_covered) for file in files)
        percent = 100 * covered / total if total else 100.0
        if not self.rego.tests:
            percent = 0
        short = threshold is not None and percent < threshold
        return {
            "name": "coverage",
            "result": "fail" if short else "pass",
            "message": f"coverage is below the threshold of {threshold:g}%" if short else None,
            "percent": math.floor(percent * 10) / 10,
            "files": [vars(one) | {"file": str(one.file)} for one in files],
        }


async def run_tests(subject: Subject) -> Report:
    """Run the Rego tests and the tables. A file that does not load raises ConfigError first."""
    policy = await PolicySet.read(subject.settings.policy)
    tables = [read_table(path) for path in policy.tables if subject.holds(path)]
    own = [module for module in policy.modules if subject.owns(module)]
    # A user's test may use a pack, but the pack does not count towards their coverage.
    others = [module for module in policy.modules if module not in own]
    others += [module for module in policy.tests if subject.owns(module)]
    heads = (rule.head for module in (*own, *others) for rule in module.definitions)
    if subject.settings.policy.opa and not any("test_" in str(head) for head in heads):
        rego = RegoTestRun((), (), ())  # rules that only OPA can load can still have tables
    else:
        rego = await run_rego_tests(own, others, policy.data)
    results = [test.to_json() for test in rego.tests if subject.holds(test.file)]
    if tables:
        results += [result async for result in _run_tables(subject.settings, tables)]
    return Report(results, rego)


async def _run_tables(settings: Settings, tables: Sequence[Table]) -> AsyncIterator[JsonObject]:
    settings = with_stand_ins(settings, tables)
    async with Gateway.open(settings, start_servers=False) as gateway:
        for table in tables:
            stand_ins = _catalogue(table, settings)
            for case in table.cases:
                result, message = await _run(gateway, stand_ins, case)
                place = {"file": str(table.file), "line": case.line}
                yield {"name": case.name, "result": result, **place, "message": message}


def _catalogue(table: Table, settings: Settings) -> Catalogue:
    catalogue = Catalogue()
    for tool in table.tools:
        server = settings.servers[str(tool.server)]
        # Arguments are mapped by the server's own name for a tool.
        own = tool.definition | {"name": tool.name.removeprefix(server.prefix)}
        offered = tool.name.startswith(server.prefix) and server.offers(own["name"])
        if (server.command or server.url) and not offered:
            cause = f"the config does not let the server {server.name!r} offer {tool.name!r}"
            raise ConfigError(cause, table.file)
        catalogue.add(replace(tool, definition=own), strict_arguments=server.strict_arguments)
    return catalogue


async def _run(gateway: Gateway, stand_ins: Catalogue, case: Case) -> tuple[str, str | None]:
    try:
        judged = await _judge(gateway, stand_ins, case)
    except InputError as error:
        # Otherwise a typo in the tool's name would pass for the refusal that was expected.
        if str(error).startswith("unknown tool"):
            if case.call.tool in BUILTIN_TOOLS:
                return "error", f"{error}; list it under builtin_tools in the config"
            return "error", f"{error}; configure its server, or describe it under `tools`"
        if case.expect == Status.INVALID_INPUT:
            return "pass", None
        return "fail", f"expected {case.expect}, got invalid_input: {error}"
    except GatewayError as error:
        return "error", str(error)
    fault = _fault(case, judged)
    return ("fail", "\n".join([fault, *_reasons(judged)])) if fault else ("pass", None)


async def _judge(gateway: Gateway, stand_ins: Catalogue, case: Case) -> Judged:
    call, profiles = case.call, gateway.settings.profiles
    is_stand_in = any(one.name == call.tool for one in stand_ins.tools)
    tool = stand_ins.check(call.tool, call.arguments) if is_stand_in else None
    overrides: JsonObject = {"time": case.time} if case.time else {}
    overrides["session"] = case.session
    if case.isolation:
        if not (name := case.isolation.get("profile")):
            name = (await gateway.check(call, overrides, tool)).policy_input["isolation"]["profile"]
        if name not in profiles:
            advice = f"; did you mean {close!r}?" if (close := nearest(name, profiles)) else ""
            raise GatewayError(f"there is no profile {name!r}{advice}")
        isolation = isolation_facts(profiles[name]) | case.isolation
        isolation["offline"] &= isolation["enforced"]
        overrides["isolation"] = isolation
    return await gateway.check(call, overrides, tool)


def _fault(case: Case, judged: Judged) -> str | None:
    verdict = judged.verdict
    if verdict.decision != case.expect:
        return f"expected {case.expect}, got {verdict.decision}"
    ids = list(dict.fromkeys(rule.id for rule in verdict.rules)) or ["policy.default"]
    if case.rule is not None and case.rule not in ids:
        return f"expected {case.expect} by {case.rule}, got it by {', '.join(ids)}"
    if case.profile not in (None, judged.profile):
        return f"expected the profile {case.profile}, got {judged.profile}"
    return None


def _reasons(judged: Judged) -> list[str]:
    lines = []
    for ruling in judged.verdict.deciding:
        why = "; ".join(f"{rule.id}: {rule.reason}" for rule in ruling.rules)
        why = why or "policy.default, as no rule matched"
        lines.append(f"{action_heading(ruling.action.to_json())}: {ruling.decision} by {why}")
    return lines
