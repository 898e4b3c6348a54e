"""Each feature through each interface, on a small and a large input. Needs Linux.

    .venv/bin/python benchmarks/interfaces.py [--short] [--beside CHECKOUT]

A time is shown as a ratio to starting Python, or to the same work without Twogate, and to the other
checkout's time. All are taken in turns. There is no target. A wrong result ends it with status 2.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from functools import partial
from pathlib import Path

from features import cases
from features.cases import Case, Step
from features.inputs import LARGE, MANY_RULES, MANY_TOOLS, SMALL
from features.project import Project
from peering.clients import BenchmarkError

PARTS = [
    (cases.everyday, SMALL),
    (cases.everyday, LARGE),
    (cases.crowded, MANY_TOOLS),
    (cases.crowded, MANY_RULES),
    (cases.transfers, SMALL),
    (cases.transfers, LARGE),
]
INTERFACES = ("hook", "MCP", "HTTP", "library", "command line", "console", "network")
ROW = "{:<13}{:<14}{:<27}{:>9}{:>10} {:<7}{:>10}{:>7}"


async def seconds(step: Step, before: Step | None) -> float:
    if before:
        await before()
    started = time.perf_counter()
    await step()
    return time.perf_counter() - started


async def measure(same: Sequence[Case], project: Project, turns: int) -> tuple[float, str]:
    """Time one case in each checkout. Return its ratio to the baseline, and its row."""
    ours = same[0]
    python = partial(project.run, project.python, "-I", "-c", "pass")
    steps = [(ours.direct, ours.before_direct) if ours.direct else (python, None)]
    steps += [(case.timed, case.before) for case in same]
    if not ours.is_start:
        for step in steps[1:]:
            await seconds(*step)
        turns *= 1 if ours.direct else 3
    times = [[await seconds(*step) for step in steps] for _ in range(turns)]
    baseline, own, *others = map(statistics.median, zip(*times, strict=True))
    beside = (f"{others[0] * 1000:.1f}", f"{own / others[0]:.2f}") if others else ("", "")
    figures = f"{own * 1000:.1f}", f"{own / baseline:.2f}", "direct" if ours.direct else "Python"
    names = project.size.name, ours.interface, ours.feature
    return own / baseline, ROW.format(*names, *figures, *beside).rstrip()


async def run(options: argparse.Namespace, scratch: Path) -> None:
    checkouts = [Path(__file__).resolve().parents[1], *filter(None, [options.beside])]
    print(f"Seed {options.seed}. Times are medians in milliseconds.")
    beside = ("Beside", "Ratio") if options.beside else ("", "")
    print(ROW.format("Input", "Interface", "Feature", "Time", "Ratio", "to", *beside).rstrip())
    rows = []
    for part, size in PARTS:
        if size.name not in options.inputs:
            continue
        projects = [Project(each.resolve(), size, options.seed, scratch) for each in checkouts]
        async with AsyncExitStack() as stack:
            lists = [
                await stack.enter_async_context(aclosing(part(each, options.through.__contains__)))
                for each in projects
            ]
            while all(same := [await anext(each, None) for each in lists]):
                is_named = any(word in same[0].feature for word in options.only)
                if is_named and same[0].interface in options.through:
                    rows.append(await measure(same, projects[0], options.turns))
                    print(rows[-1][1], flush=True)
    print("\nThe highest ratios:", *(row for _, row in sorted(rows, reverse=True)[:8]), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, sizes = parser.add_argument, list(dict.fromkeys(size.name for _, size in PARTS))
    add("--beside", type=Path, metavar="CHECKOUT", help="another one, with a .venv")
    add("--short", action="store_true", help="one turn, on the small input")
    add("--inputs", nargs="+", choices=sizes, default=sizes)
    add("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    add("--only", nargs="+", default=[""], metavar="WORDS", help="features with one in their name")
    add("--turns", type=int, default=2, help="a call that starts nothing takes 3 times as many")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    options = parser.parse_args()
    if options.short:
        options.inputs, options.turns = [SMALL.name], 1
    with tempfile.TemporaryDirectory(prefix="interfaces-", ignore_cleanup_errors=True) as scratch:
        try:
            asyncio.run(run(options, Path(scratch).resolve()))
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
