"""`policy test`: a policy's Rego tests and tables, as one run."""

import math
from dataclasses import dataclass

from twogate.model import JsonObject
from twogate.permission.policy.policy_set import PolicySet
from twogate.workbench.rego_tests import RegoTestRun, run_rego_tests
from twogate.workbench.subject import Subject
from twogate.workbench.table_tests import run_tables
from twogate.workbench.tables import read_table


@dataclass(frozen=True)
class Report:
    results: list[JsonObject]
    """Each has `name`, `result`, `file`, `line` and `message`."""
    rego: RegoTestRun

    def coverage(self, threshold: float | None) -> JsonObject:
        """Return the coverage in the shape of a test, which fails below the threshold."""
        percent = self.rego.percent_covered if self.rego.tests else 0
        short = threshold is not None and percent < threshold
        return {
            "name": "coverage",
            "result": "fail" if short else "pass",
            "message": f"coverage is below the threshold of {threshold:g}%" if short else None,
            "percent": math.floor(percent * 10) / 10,
            "files": [
                {"file": str(one.file), "covered": one.covered, "not_covered": one.not_covered}
                for one in self.rego.coverage
            ],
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
    results: list[JsonObject] = [
        {
            "name": test.name,
            "result": test.result,
            "file": str(test.file),
            "line": test.line,
            "message": test.message or None,
            **({"printed": test.printed} if test.printed else {}),
        }
        for test in rego.tests
        if subject.holds(test.file)
    ]
    if tables:
        results += [result async for result in run_tables(subject.settings, tables)]
    return Report(results, rego)
