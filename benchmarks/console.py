"""What each page of the console costs with a million records, beside ten thousand.

    .venv/bin/python benchmarks/console.py [--small RECORDS] [--large RECORDS]

Exit status 1 if a ratio, or the time to the first page, is past its target.
"""

import argparse
import asyncio
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2

from audit import Growing, call_id, met, real_calls

TARGET, FIRST_PAGE_SECONDS, SAMPLES, RARE = 2, 2, 40, "rare_tool"
OLD_CALL = "0" * 32


def pages(approval):
    """By name: the address, and words without which the page has not done its work."""
    session = call_id(-1)
    return {
        "approvals": ("approvals", approval),
        "one approval": (f"approvals/one?id={approval}", "release.md"),
        "overview, 24 hours": ("overview", "read-secret"),
        "overview, all": ("overview?period=all", "read-secret"),
        "audit": ("audit", "read_file"),
        "audit, a common status": ("audit?status=permission_denied", "audit/call?"),
        "audit, a rare tool": (f"audit?tool={RARE}", OLD_CALL),
        "audit, common but never both": ("audit?tool=write_file&decision=deny", "No calls match<"),
        "audit, an old session": (f"audit?session={session}", "audit/call?"),
        "one call": (f"audit/call?id={OLD_CALL}", RARE),
        "sessions": ("sessions", "sessions/one?"),
        "one session": (f"sessions/one?id={session}&principal=benchmark", "read_file"),
        "policy": ("policy", "read-secret"),
    }


def build(path, shapes, size):
    """Make a log of this size, and return how many calls it has."""
    shutil.copytree(path.parent / "real", path)  # a log is of no use to a gateway without its keys
    log = Growing(path, shapes)
    with log.log.appending() as appender:
        for record, payload, _ in log.next_call():
            appender.append(record["type"], record | {"id": OLD_CALL, "tool": RARE}, payload)
    log.grow(size)
    return log.calls + len(shapes)


class Server:
    def __init__(self, stack, root, state, calls):
        self.environment = os.environ | {
            "TWOGATE_STATE_DIR": str(state),
            "TWOGATE_CONFIG": str(root / "twogate.yaml"),
        }
        agent, auditor = (
            self.twogate("token", "create", f"an-{role}", "--role", role)
            for role in ("agent", "auditor")
        )
        output = root / f"{state.name}.log"
        launched = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-m", "twogate", "serve", "--port", "0"],
            env=self.environment,
            stderr=stack.enter_context(output.open("w")),
        )
        stack.enter_context(self.process)
        stack.callback(self.process.terminate)
        while not (found := re.search(r"listening on (\S+)\n", output.read_text())):
            assert self.process.poll() is None, output.read_text()
            time.sleep(0.01)
        self.listening = time.perf_counter() - launched
        self.client = httpx2.Client(base_url=found[1], trust_env=False, timeout=600)
        stack.enter_context(self.client)
        self.client.post(
            "/console/sign-in", data={"token": auditor}, headers={"origin": found[1]}
        ).raise_for_status()
        assert f">{calls:,}</a>" in self.get("overview?period=all"), "the first page is incomplete"
        self.first_page = time.perf_counter() - launched
        call = {"name": "write_file", "arguments": {"path": "release.md", "content": "1.0\n"}}
        held = self.client.post(
            "/v1/calls", json=call, headers={"authorization": f"Bearer {agent}"}
        )
        self.pages = pages(held.json()["permission"]["approval_id"])

    def twogate(self, *arguments):
        command = [sys.executable, "-I", "-m", "twogate", *arguments]
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    def get(self, address):
        return self.client.get(f"/console/{address}").raise_for_status().text

    def seconds_until(self, address, is_done):
        start = time.perf_counter()
        while not is_done(self.get(address)):
            time.sleep(0.1)
        return time.perf_counter() - start

    def milliseconds(self, name):
        address, words = self.pages[name]
        start = time.perf_counter()
        text = self.get(address)
        spent = time.perf_counter() - start
        assert words in text, f"{address} lacks {words}"
        return spent * 1000


def measure(root, sizes):
    shapes, states = asyncio.run(real_calls(root)), (root / "small", root / "large")
    calls = [build(state, shapes, size) for state, size in zip(states, sizes, strict=True)]
    os.sync()
    (root / "policies").mkdir()
    (root / "policies/release.rego").write_text(
        'package twogate.release\n\nask contains "a release" if input.args.path == "release.md"\n'
    )
    (root / "twogate.yaml").write_text(
        "workspace: workspace\npolicy: {packs: [autonomous], paths: [policies]}\n"
        "approvals: {wait: 0s}\n"
    )
    with ExitStack() as stack:
        servers, results = [], []
        for state, size, count in zip(states, sizes, calls, strict=True):
            servers.append(server := Server(stack, root, state, count))
            checking = server.seconds_until("overview", lambda text: "under way" not in text)
            assert "</span> Verified" in server.get("overview"), "the log does not verify"
            print(
                f"{size:,} records, after launch: listening at {server.listening:.2f} s,"
                f" first page at {server.first_page:.2f} s, target {FIRST_PAGE_SECONDS};"
                f" verified {checking:.0f} s later"
            )
            results.append(server.first_page <= FIRST_PAGE_SECONDS)
        for name in servers[0].pages:
            pairs = [[server.milliseconds(name) for server in servers] for _ in range(SAMPLES)]
            medians = map(statistics.median, zip(*pairs, strict=True))
            results.append(met(name, "ms", *medians, TARGET))
    return all(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=int, default=10_000, metavar="RECORDS")
    parser.add_argument("--large", type=int, default=1_000_000, metavar="RECORDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not measure(Path(folder).resolve(), (options.small, options.large)))
