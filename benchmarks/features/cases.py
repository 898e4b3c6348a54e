"""What is timed. Each function sets a project up, and yields its cases in order."""

import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peering.clients import BenchmarkError, Json

from .entrances import CommandLine, Entrance, Hook, Http, Library, Mcp
from .project import Project

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
from support.git_server import PASSWORD, STORE_TOKEN, GitServer, certificate

Step = Callable[[], Awaitable[object]]
Wanted = Callable[[str], bool]
"""Whether any case of this interface is to be timed. If none is, it is not set up."""


@dataclass(frozen=True)
class Case:
    interface: str
    feature: str
    timed: Step
    before: Step | None = None
    """Runs before each turn, and is not timed."""
    direct: Step | None = None
    """The same work without Twogate. If there is none, the baseline is starting Python."""
    before_direct: Step | None = None
    is_start: bool = False
    """It starts Twogate, so it is slow and has nothing to warm up."""


async def expect(entrance: Entrance, status: str, tool: str, arguments: Callable[[], Json]) -> None:
    if (found := await entrance.call(tool, arguments())) != status:
        raise BenchmarkError(f"{entrance.project.name}, {entrance.name}: {tool} gave {found}")


async def says(words: str, text: Awaitable[str]) -> None:
    if words not in (found := await text):
        raise BenchmarkError(f"{words!r} is not in {found[:600]}")


def first_call(entrance: Entrance) -> Case:
    async def start_and_call() -> None:
        await entrance.start()
        await expect(entrance, "ok", "read_file", lambda: {"path": "notes.txt"})

    return Case(entrance.name, "first call", start_and_call, entrance.stop, is_start=True)


def calls(entrance: Entrance) -> list[Case]:
    project = entrance.project

    def write(ending: str) -> Json:
        return {"path": f"{secrets.token_hex(4)}.{ending}", "content": project.text}

    def case(feature: str, status: str, tool: str, arguments: Callable[[], Json]) -> Case:
        return Case(entrance.name, feature, partial(expect, entrance, status, tool, arguments))

    return [
        case("read", "ok", "read_file", lambda: {"path": "notes.txt"}),
        case("write", "ok", "write_file", lambda: write("txt")),
        case("command", "ok", "run_shell_command", lambda: {"command": "sort notes.txt | wc -l"}),
        case("server's tool", "ok", "echo", lambda: {"text": project.text, "times": 1}),
        case(
            "denial",
            "permission_denied",
            "read_file",
            lambda: {"path": f".env.{secrets.token_hex(4)}"},
        ),
        case("ask", "approval_pending", "write_file", lambda: write("release")),
    ]


def commands(project: Project) -> list[Case]:
    def case(line: str, says: str, before: Step | None = None, stdin: str = "") -> Case:
        run = partial(project.twogate, *line.split(), says=says, stdin=stdin)
        return Case("command line", line, run, before, is_start=True)

    (project.folder / "shared").mkdir()
    close = partial(project.twogate, "open", "--remove", "--read", "../shared")
    return [
        case("--help", "approvals"),
        case("policy --help", "explain"),
        case("approvals list", ".release"),
        case("policy explain git status", "allow"),
        case("audit list", "read_file"),
        case("audit verify", ""),
        case("session list", "s0"),
        case("open", "opened"),
        case("open --read ../shared", "Opened", before=close),
        case("run true", ""),
    ]


def readers(http: Http) -> list[Case]:
    async def text_of(role: str, path: str) -> str:
        return (await http.request(role, path)).text

    def route(role: str, path: str, words: str) -> Case:
        return Case("HTTP", path, lambda: says(words, text_of(role, path)))

    def page(address: str, words: str) -> Case:
        return Case("console", address, lambda: says(words, http.page(address)))

    return [
        route("agent", "/v1/tools", "echo"),
        route("approver", "/v1/approvals", ".release"),
        route("auditor", "/v1/audit/calls", "write_file"),
        page("overview", "Verified"),
        page("approvals", ".release"),
        page("audit", "audit/call?"),
        page("sessions", "sessions/one?"),
        page("policy", "rules.rego"),
    ]


async def everyday(project: Project, wanted: Wanted) -> AsyncIterator[Case]:
    await project.set_up()
    await project.fill_log()
    for case in commands(project):
        yield case
    # Hooks come last, since `init` changes the project.
    for entrance in (kind(project) for kind in (CommandLine, Library, Mcp, Http, Hook)):
        is_http = isinstance(entrance, Http)
        if not (wanted(entrance.name) or (is_http and wanted("console"))):
            continue
        await entrance.set_up()
        try:
            yield first_call(entrance)
            if not entrance.process:
                await entrance.start()
            if is_http:
                await entrance.sign_in()
            for case in calls(entrance) + (readers(entrance) if is_http else []):
                yield case
        finally:
            await entrance.stop()


async def crowded(project: Project, wanted: Wanted) -> AsyncIterator[Case]:
    """Tools and rules cost the same through every entrance, so one stands for all."""
    if not wanted(Mcp.name):
        return
    await project.set_up()
    try:
        yield first_call(entrance := Mcp(project))
        if not entrance.process:
            await entrance.start()
        for case in calls(entrance):
            yield case
    finally:
        await entrance.stop()


async def transfers(project: Project, wanted: Wanted) -> AsyncIterator[Case]:
    """git and curl in the sandbox, with logins that stay outside it. The servers speak TLS."""
    if not wanted("network"):
        return
    folder, size = project.folder, project.size.transfer
    tls = certificate(folder, "server")
    with ExitStack() as stack:
        remote, store = (stack.enter_context(GitServer(folder, tls)) for _ in range(2))
        store.objects["a"] = project.inputs.randbytes(size)
        project.env |= {"STORE_LOGIN": STORE_TOKEN, "SSL_CERT_FILE": str(tls[0])}
        credential = {"hosts": [f"127.0.0.1:{store.port}"], "env": "STORE_LOGIN"}
        await project.set_up(credentials={"store": credential})
        commit = f"head -c {size} /dev/urandom >data; git add data; git commit -qm Data"
        await project.shell(
            f"git config --global http.sslCAInfo {tls[0]};"
            "git config --global credential.helper store;"
            f"echo https://dev:{PASSWORD}@127.0.0.1:{remote.port} >~/.git-credentials;"
            f"{commit}; git clone -q --bare . ../app.git;"
            f"git remote add origin {remote.url}/app.git"
        )
        await project.twogate("open", "--yes", "--credential", "store", "--fetch", "origin")
        await (http := Http(project)).set_up()
        await http.start()
        push = "git push -q origin main"

        def case(feature: str, command: str, script: str, before: Step | None = None) -> Case:
            direct, prepare = partial(project.shell, command), partial(project.shell, script)
            run = partial(expect, http, "ok", "run_shell_command", lambda: {"command": command})
            return Case("network", feature, run, before or prepare, direct, prepare)

        async def commit_and_approve() -> None:
            await project.shell(commit)
            asked = await http.result("run_shell_command", {"command": push})
            approval = asked["permission"]["approval_id"]
            await http.request("approver", f"/v1/approvals/{approval}/approve", {})

        login, url = '-H "Authorization: Bearer $STORE_LOGIN"', f"{store.url}/store/a?signed="
        try:
            yield case("download", f"test $(curl -fsS {login} '{url}' | wc -c) = {size}", "")
            yield case("clone", f"git clone -q {remote.url}/app.git copy", "rm -rf copy")
            yield case("push", push, commit, commit_and_approve)
        finally:
            await http.stop()
