"""A whole step behind Claude Code's hooks, in turns with bare bash and with `codex sandbox`.

    .venv/bin/python benchmarks/step.py [--files 2500] [--rounds 3] [COMMAND ...]

A step is the hook before, the wrapper and the hook after, as `twogate init claude --yes` sets them
up. Exit status 1 if a ratio is past its target, and 2 if a command failed or was not logged.
"""

import argparse
import contextlib
import io
import json
import operator
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

CODEX = Path(__file__).resolve().parents[1] / ".tools/npm/node_modules/.bin/codex"
TWOGATE = [sys.executable, "-I", "-m", "twogate"]
SECONDS_A_ROUND = 0.4
"""A quick command gets further rounds, until they have taken this long for each one asked for."""


class Command(NamedTuple):
    line: str
    prints: str = ""
    edits: str = ""
    """A source file that is changed before each run, so that there is something to build."""
    makes: str = ""
    """A file that is removed before each run, and must be there after it."""
    target: float = 1.1


COMMANDS = {
    "true": Command("true", target=0.6),
    "git": Command("git status", "On branch main"),
    "pytest": Command("python -m pytest -q tests", "20 passed"),
    "gcc": Command("gcc -O1 -o build/program c/*.c", makes="build/program"),
    "processes": Command("for n in $(seq 200); do /bin/true; done; echo $n", "200"),
    "grep": Command("grep -r needle src", "f0.py:needle"),
    "npm": Command("npm --version", "."),
    "cargo": Command("cargo build --offline", "Compiling", "rust/main.rs", "target/debug/app"),
    "go": Command("go build -o build/app ./go", edits="go/main.go", makes="build/app"),
    "npm-ci": Command(
        "npm ci --offline --no-audit --no-fund", "added 20", makes="node_modules/p19/m19.js"
    ),
}
SOURCES = {
    ".gitignore": "__pycache__/\n.pytest_cache/\n/build/\n/target/\nnode_modules/\n.env\n",
    ".env": "KEY=1\n",
    "build/empty": "",
    "tests/test_small.py": "".join(f"def test_{n}():\n    assert {n} >= 0\n" for n in range(20)),
    "c/main.c": "int main(void) { return 0; }\n",
    **{
        f"c/f{n}.c": f'#include <stdio.h>\n#include <stdlib.h>\nvoid f{n}(void) {{ puts("a"); }}\n'
        for n in range(29)
    },
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
    '[[bin]]\nname = "app"\npath = "rust/main.rs"\n',
    "rust/main.rs": 'fn main() { println!("{:?}", std::env::args().collect::<Vec<_>>()); }\n',
    "go.mod": "module example.test/app\n\ngo 1.19\n",
    "go/main.go": 'package main\n\nimport "fmt"\n\nfunc main() { fmt.Println("a") }\n',
    "package.json": json.dumps(
        {"name": "app", "dependencies": {f"p{n}": f"file:packs/p{n}.tgz" for n in range(20)}}
    ),
}


def fail(why: str) -> NoReturn:
    print(why, file=sys.stderr)
    sys.exit(2)


def pack(path: Path) -> None:
    """Write an npm package of 20 modules."""
    files = {f"m{n}.js": f"exports.value = {n};\n" * 40 for n in range(20)}
    files["package.json"] = json.dumps({"name": path.stem, "version": "1.0.0"})
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def search_path() -> str:
    """Return a PATH with no version manager's shims, which would not work in a scratch home."""
    folders = [os.path.dirname(sys.executable), "/usr/bin", "/bin"]
    if shutil.which("rustc"):
        sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True)
        folders.append(f"{sysroot.strip()}/bin")
    found = filter(None, map(shutil.which, ("node", "go")))
    return os.pathsep.join(dict.fromkeys([*folders, *map(os.path.dirname, found)]))


class Project:
    """A repository in a scratch home, and the three ways to run a command in it."""

    def __init__(self, home: Path, codex: Path) -> None:
        self.home, self.folder, self.codex = home, home / "app", codex
        self.copy = home / "copy"
        """Where the others work, so that they do not pay for Twogate's watches on the files."""
        self.env = {"HOME": str(home), "PATH": search_path(), "LANG": "C.UTF-8"}
        self.env |= {"CLAUDE_PROJECT_DIR": str(self.folder), "NO_UPDATE_NOTIFIER": "1"}
        self.env |= {"TWOGATE_STATE_DIR": str(home / "state"), "TWOGATE_HOOK_IDLE": "120"}
        self.caches = [home / name for name in (".cache", ".npm", ".cargo")]
        self.hooks: dict[str, list[dict]] = {}
        self.parts: list[tuple[float, float, float]] = []
        """For each step, the seconds of the hook before, the wrapper, and the hook after."""

    def create(self, files: int, with_lock: bool) -> None:
        sources = SOURCES | {
            f"src/p{n // 500}/m{n // 25}/f{n}.py": f"value = {n}\n" * 40 + "needle\n" * (n == 0)
            for n in range(files)
        }
        folders = {(self.folder / name).parent for name in sources}
        for folder in (*folders, *self.caches, self.home / ".codex"):
            folder.mkdir(parents=True, exist_ok=True)
        for name, text in sources.items():
            (self.folder / name).write_text(text)
        for number in range(20):
            pack(self.folder / f"packs/p{number}.tgz")
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Pat\nemail = pat@example.test\n[gc]\nauto = 0\n"
            "[core]\nbigFileThreshold = 1\n"  # one pack is quicker to write than a file an object
        )
        if with_lock:
            self.bash("npm install --offline --package-lock-only --no-audit")
        time.sleep(1)  # or git would read each file again, as too new to trust
        self.bash("git init -q -b main && git add -A && git commit -qm Start && cp -a . ../copy")
        (self.home / ".gitconfig").write_text("[user]\nname = Pat\nemail = pat@example.test\n")
        self.run([*TWOGATE, "init", "claude", "--yes"])
        self.hooks = json.loads((self.folder / ".claude/settings.local.json").read_text())["hooks"]
        self.hook("SessionStart", source="startup")

    def run(self, argv: list, stdin: str | None = None, cwd: Path | None = None) -> str:
        given = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **given}
        done = subprocess.run(
            argv, cwd=cwd or self.folder, env=self.env, text=True, check=False, **streams
        )
        if done.returncode:
            fail(f"{argv} ended with {done.returncode}:\n{done.stdout}")
        return done.stdout

    def hook(self, event: str, **fields: object) -> dict:
        """Run the event's hook as Claude Code does, through a shell."""
        payload = {"session_id": "benchmark", "cwd": str(self.folder), "hook_event_name": event}
        payload |= {"permission_mode": "default", **fields}
        (handler,) = (each for entry in self.hooks[event] for each in entry["hooks"])
        answer = self.run(["/bin/sh", "-c", handler["command"]], json.dumps(payload))
        return json.loads(answer or "{}").get("hookSpecificOutput", {})

    def bash(self, line: str) -> str:
        return self.run(["bash", "-c", line])

    def bare(self, line: str) -> str:
        return self.run(["bash", "-c", line], cwd=self.copy)

    def in_codex(self, line: str) -> str:
        """It may write the project and the toolchains' caches, as in Twogate's sandbox."""
        roots = f"sandbox_workspace_write.writable_roots={json.dumps([*map(str, self.caches)])}"
        options = ["-c", 'sandbox_mode="workspace-write"', "-c", roots]
        return self.run([self.codex, "sandbox", *options, "--", "bash", "-c", line], cwd=self.copy)

    def step(self, line: str) -> str:
        """A prompt, as for an install, gets a yes that takes no time."""
        call = {"tool_name": "Bash", "tool_use_id": f"toolu_{time.time_ns()}"}
        start = time.perf_counter()
        answer = self.hook("PreToolUse", tool_input={"command": line}, **call)
        if answer.get("permissionDecision") == "deny" or "updatedInput" not in answer:
            fail(f"{line} was not sent to the sandbox: {answer}")
        decided = time.perf_counter()
        output = self.bash(answer["updatedInput"]["command"])
        ran = time.perf_counter()
        response = {"stdout": output, "stderr": "", "interrupted": False}
        self.hook("PostToolUse", tool_input=answer["updatedInput"], tool_response=response, **call)
        self.parts.append((decided - start, ran - decided, time.perf_counter() - ran))
        return output

    def timed(self, way, command: Command) -> float:
        folder = self.folder if way == self.step else self.copy
        if command.edits:
            (folder / command.edits).write_text(f"{SOURCES[command.edits]}// {time.time()}\n")
        if command.makes:
            (folder / command.makes).unlink(missing_ok=True)
        start = time.perf_counter()
        output = way(command.line)
        seconds = time.perf_counter() - start
        if command.prints not in output or not (folder / command.makes).exists():
            fail(f"{command.line} did not do its work in {way.__name__}:\n{output}")
        return seconds

    def check_records(self) -> None:
        """Require that a change is found, and that each step is in the log as sandboxed and ok."""
        self.step("echo changed >> src/p0/m0/f1.py")
        if "+changed" not in self.run([*TWOGATE, "session", "diff", "last"]):
            fail("the snapshots missed a change")
        self.run([*TWOGATE, "audit", "verify"])
        listing = self.run([*TWOGATE, "audit", "list", "--json"])
        calls = [json.loads(line) for line in listing.splitlines() if line.startswith("{")]
        good = [each for each in calls if each["status"] == "ok" and each["enforced"]]
        if not len(calls) == len(good) == len(self.parts):
            fail(f"of {len(self.parts)} steps, the log has {len(calls)}, and {len(good)} as ok")

    def close(self) -> None:
        """End the background gateway, which holds a lock on the file that has its process id."""
        for lock in self.home.glob("state/hooks/*.lock"):
            with contextlib.suppress(ProcessLookupError, ValueError):
                os.kill(int(lock.read_text()), signal.SIGTERM)
            subprocess.run(["flock", "-w", "20", lock, "true"], check=False)


def compare(project: Project, name: str, rounds: int) -> bool:
    command, ways = COMMANDS[name], [project.bare, project.step, project.in_codex]
    for way in ways:  # fills the caches
        project.timed(way, command)
    times: dict = {way: [] for way in ways}
    done, until = 0, time.monotonic() + rounds * SECONDS_A_ROUND
    while done < rounds or time.monotonic() < until:
        for way in ways[done % 3 :] + ways[: done % 3]:
            times[way].append(project.timed(way, command))
        done += 1
    # Each round ran back to back, so its ratio is free of the machine's slow swings.
    ratio = statistics.median(map(operator.truediv, times[project.step], times[project.in_codex]))
    columns = [*times.values(), *zip(*project.parts[-done:], strict=True)]
    medians = [f"{statistics.median(column) * 1000:9.0f}" for column in columns]
    verdict = f"{ratio:8.2f}{command.target:8}{'' if ratio <= command.target else ' missed':7}"
    print(f"{name:<16}{''.join(medians[:3])}{verdict}{''.join(medians[3:])}", flush=True)
    return ratio <= command.target


def measure(files: int, names: list[str], options: argparse.Namespace) -> bool:
    # Both sandboxes treat /tmp as special.
    with (
        tempfile.TemporaryDirectory(prefix="twogate-step-", dir="/var/tmp") as home,
        contextlib.closing(Project(Path(home).resolve(), options.codex)) as project,
    ):
        project.create(files, with_lock="npm-ci" in names)
        first = project.timed(project.step, COMMANDS["pytest"])
        print(f"\n{files:,} files. The first step, with the first snapshot, took {first:.1f} s.")
        print(
            f"{'median, ms':<16}{'bare':>9}{'Twogate':>9}{'Codex':>9}{'ratio':>8}{'target':>8}"
            f"{'before':>16}{'wrapper':>9}{'after':>9}"
        )
        met = [compare(project, name, options.rounds) for name in names]
        project.check_records()
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commands", nargs="*", help=f"of {', '.join(COMMANDS)}; all by default")
    parser.add_argument("--files", type=int, action="append", help="2500 and 100000 by default")
    parser.add_argument("--rounds", type=int, default=5, help="at least this many of each")
    parser.add_argument("--codex", type=Path, default=CODEX, help="by default, that of .ci/run")
    options = parser.parse_args()
    if unknown := set(options.commands) - COMMANDS.keys():
        parser.error(f"no such command: {', '.join(sorted(unknown))}")
    if options.rounds < 1 or min(sizes := options.files or [2500, 100_000]) < 2:
        parser.error("it takes at least one round and two files")
    if not options.codex.exists():
        parser.error(f"{options.codex} is not there; run .ci/run, or give --codex")
    met = [measure(files, options.commands or list(COMMANDS), options) for files in sizes]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
