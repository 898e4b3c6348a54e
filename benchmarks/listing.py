"""What it costs to work out a caller's list of tools, beside deciding one call of each tool.

    .venv/bin/python benchmarks/listing.py

The list is timed by this process's processor time, and the calls, which a worker decides, by the
clock. Exit status 1 if a list is wrong.
"""

import asyncio
import sys
import time

from twogate.config.settings import Limits
from twogate.model import Action, Decision, Principal, Tool
from twogate.permission.listing.denials import Denials
from twogate.permission.policy.live import embedded_policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import principal_facts, tool_facts

WHO = Principal("ana", ("g0", "g1"))
FORMS = (
    'allow contains "{n}" if {{ input.tool.name == "t{tool}_"; member("g{group}") }}',
    'allow contains "{n}" if {{ member("g{group}"); startswith(input.tool.name, "t{tool}_") }}',
    'deny contains "{n}" if {{ input.tool.name == "t{tool}_"; input.args.amount > {n} }}',
    'deny contains "{n}" if {{ input.tool.name == "t{tool}_"; not member("g{group}") }}',
    'ask contains "{n}" if input.action.program == "p{n}"',
)
SAMPLE = 20


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


async def measure(tool_count, rule_count):
    rules = (
        FORMS[n % len(FORMS)].format(n=n, tool=n * 7 % (tool_count - 1), group=n % 47)
        for n in range(rule_count)
    )
    text = "\n".join(["package twogate.a", "member(g) if g in input.principal.groups", *rules])
    chosen = await PolicySet.from_files({"paths/0/a.rego": text}, {"default": "deny"})
    tools = [Tool(f"t{n}_", {"name": f"t{n}_"}, f"s{n % 20}") for n in range(tool_count)]

    def listing(denials):
        return denials.of(WHO, [(tool, (("call",),), None) for tool in tools])

    denials, arranging = timed(lambda: Denials(chosen))
    (denied, first), (_, again) = timed(lambda: listing(denials)), timed(lambda: listing(denials))
    policy = await embedded_policy(chosen, Limits())
    shown = [tool for tool in tools if tool.name not in denied]
    sample, is_right, start = tools[:SAMPLE] + shown[:SAMPLE], True, time.perf_counter()
    for tool in sample:
        facts = {"tool": tool_facts(tool), "principal": principal_facts(WHO), "args": {}}
        verdict = await policy.decide(facts, [Action("call")])
        is_right &= (verdict.decision is Decision.DENY) == (tool.name in denied)
    calls = (time.perf_counter() - start) / len(sample) * tool_count
    await policy.aclose()
    print(
        f"{tool_count:,} tools, {rule_count:,} rules: {len(shown)} listed. The first list takes "
        f"{(arranging + first) * 1000:.0f} ms, {(arranging + first) / calls:.2f} of one decision "
        f"for each tool, and the next {again * 1000:.1f} ms"
    )
    return is_right


async def main():
    return all([await measure(*size) for size in ((20, 50), (200, 500), (2000, 5000))])


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
