"""Twogate beside proxies that govern less, before one echo server. Needs Linux.

Exits with status 1 if a ratio misses its target, and 2 if a reply or a log is wrong.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Awaitable
from pathlib import Path

from peering import governed, loads, others, processes, report
from peering.clients import BenchmarkError
from peering.rig import CALLERS, START_SECONDS, Rig

PARTS = ["latency", "throughput", "large", "memory", "endurance"]
TRANSPORTS = ["stdio", "http"]
LARGE = 1_000_000


class Comparison:
    """One transport's rigs. The targets are held against `fastmcp`, if that is among them."""

    def __init__(self, options: argparse.Namespace, scratch: Path, targets: report.Targets) -> None:
        self.options, self.scratch, self.targets = options, scratch, targets
        self.with_peers = not options.alone and options.parts != ["endurance"]
        self.rigs: list[Rig] = []
        self.fastmcp: Rig | None = None
        self.logs: dict[Rig, bool] = {}  # whether each Twogate has a sandbox
        self.direct, self.twogate = self.add("direct"), self.add("Twogate")
        self.logs[self.twogate] = True

    def add(self, name: str) -> Rig:
        self.rigs.append(Rig(name, self.scratch))
        return self.rigs[-1]

    def other_builds(self) -> list[tuple[str, Path]]:
        checkouts = (path.resolve() for path in self.options.beside)
        return [(path.name, path / ".venv/bin/twogate") for path in checkouts]

    async def start(self, starting: list[Awaitable[None]]) -> None:
        # All must be over before any is stopped, or a process could start after the cleanup.
        limited = (asyncio.wait_for(one, START_SECONDS) for one in starting)
        for failure in await asyncio.gather(*limited, return_exceptions=True):
            if failure:
                raise failure
        for rig in self.rigs:
            await loads.crowd(rig, 3 * CALLERS)

    async def on_stdio(self) -> None:
        starting: list[Awaitable[None]] = []
        if self.with_peers:
            self.fastmcp = self.add("FastMCP")
            starting.append(others.fastmcp_on_stdio(self.fastmcp, others.programs_of("fastmcp")))
        for name, program in self.other_builds():
            starting.append(governed.on_stdio(self.add(name), program))
        starting += [others.direct_on_stdio(self.direct), governed.on_stdio(self.twogate)]
        await self.start(starting)
        await self.latency("on stdio")
        await self.throughput("on stdio")
        await self.large()
        await self.memory("on stdio")
        await self.endurance("on stdio")

    async def over_http(self) -> None:
        url = await others.direct_over_http(self.direct)
        starting: list[Awaitable[None]] = []
        variants = []
        if self.with_peers:
            fastmcp, proxy = map(others.programs_of, ["fastmcp", "mcp-proxy"])
            self.fastmcp = self.add("FastMCP")
            starting.append(others.fastmcp_over_http(self.fastmcp, fastmcp))
            remote = self.add("Twogate, server on HTTP")
            self.logs[remote] = False
            variants.append(remote)
            starting.append(governed.over_http(remote, url))
            starting.append(others.mcp_proxy(self.add("mcp-proxy"), proxy))
        for name, program in self.other_builds():
            starting.append(governed.over_http(self.add(name), program=program))
        await self.start([*starting, governed.over_http(self.twogate)])
        await self.latency("over HTTP")
        await self.throughput("over HTTP")
        await self.retire(variants)  # they would take a share of their twins' library pages
        await self.memory("over HTTP")
        await self.endurance("over HTTP")

    async def latency(self, where: str) -> None:
        if "latency" not in self.options.parts:
            return
        measured = await loads.latency(self.rigs, self.options.calls)
        base = measured[self.direct].median
        report.table(
            f"Median latency {where}",
            measured,
            lambda median: f"{median * 1000:7.2f} ms, adds {(median - base) * 1000:6.2f}",
        )
        if self.fastmcp:
            ratio = (measured[self.twogate].median - base) / (measured[self.fastmcp].median - base)
            self.targets.at_most(1, f"Added latency {where}, to FastMCP's", ratio)

    async def throughput(self, where: str) -> None:
        if "throughput" not in self.options.parts:
            return
        measured = await loads.throughput(self.rigs, self.options.seconds)
        report.table(f"{CALLERS} callers {where}", measured, lambda rate: f"{rate:7,.0f} calls/s")
        if self.fastmcp:
            ratio = measured[self.twogate].median / measured[self.fastmcp].median
            self.targets.at_least(2, f"Throughput {where}, to FastMCP's", ratio)

    async def large(self) -> None:
        if "large" not in self.options.parts:
            return
        measured = await loads.latency(self.rigs, -(-self.options.calls // 10), LARGE)
        report.table("A 1 MB result on stdio", measured, lambda median: f"{median * 1000:7.2f} ms")
        if self.fastmcp:
            ratio = measured[self.twogate].median / measured[self.fastmcp].median
            self.targets.at_most(2, "Time for a 1 MB result, to FastMCP's", ratio)

    async def memory(self, where: str) -> None:
        if "memory" not in self.options.parts:
            return
        print(f"\nMemory {where}")
        for rig in self.rigs:
            size = processes.megabytes(rig.pid)
            report.row(rig, f"{size.total():7.0f} MB   ({report.by_process(size, 1, 0)})")

    async def endurance(self, where: str) -> None:
        if "endurance" not in self.options.parts:
            return
        await self.retire([rig for rig in self.rigs if rig is not self.twogate])
        calls = self.options.endurance_calls
        print(f"\nMemory {where} after each tenth of {calls:,} calls", flush=True)
        sizes = await loads.endurance(self.twogate, calls)
        report.row(self.twogate, " ".join(f"{size:.1f}" for size in sizes) + " MB")
        what = f"Memory {where}, last tenth to first"
        self.targets.at_most(1.05, what, sizes[-1] / sizes[0])

    async def retire(self, rigs: list[Rig]) -> None:
        # The direct rig goes last, since over HTTP it is the others' upstream.
        await asyncio.gather(*(rig.stop() for rig in rigs if rig is not self.direct))
        if self.direct in rigs:
            await self.direct.stop()
        self.rigs = [rig for rig in self.rigs if rig not in rigs]

    async def run(self, transport: str) -> None:
        try:
            await (self.on_stdio() if transport == "stdio" else self.over_http())
        except Exception:
            for rig in self.rigs:
                if words := rig.last_words():
                    print(f"\n{rig.name} wrote:\n{words}", file=sys.stderr)
            raise
        finally:
            await self.retire(self.rigs)
        print("\nThe log")
        for rig, sandboxed in self.logs.items():
            print(f"  {await governed.prove(rig, sandboxed)}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--transports", nargs="+", choices=TRANSPORTS, default=TRANSPORTS, help="default: both")
    add("--calls", type=positive, default=500, help="for latency; a tenth as many large ones")
    add("--seconds", type=positive, default=8, help="of throughput, for each rig")
    add("--endurance-calls", type=positive, default=100_000)
    add("--alone", action="store_true", help="start no peers, and so give no ratios to them")
    add("--beside", nargs="+", type=Path, default=[], metavar="CHECKOUT", help="each with a .venv")
    return parser.parse_args()


def main() -> int:
    options, targets = parse_options(), report.Targets()
    try:
        with tempfile.TemporaryDirectory(prefix="peers-") as scratch:
            kind = subprocess.check_output(["stat", "-f", "-c", "%T", scratch], text=True).strip()
            if kind in ("tmpfs", "ramfs"):
                raise BenchmarkError("a log in memory is not durable: set TMPDIR to a disk")
            for transport in options.transports:
                asyncio.run(Comparison(options, Path(scratch).resolve(), targets).run(transport))
    except (BenchmarkError, OSError, EOFError, subprocess.CalledProcessError) as error:
        print(f"The benchmark failed: {type(error).__name__}: {error}", file=sys.stderr)
        return 2
    if targets.lines:
        print("\nRatios", *targets.lines, sep="\n")
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
