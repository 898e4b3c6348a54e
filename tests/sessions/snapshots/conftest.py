"""A gateway and the command line in this process, since starting them takes most of the time."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from typer.testing import CliRunner

from support.harness import eventually
from twogate import Gateway
from twogate.cli.app import app

GIT = {
    f"GIT_{who}_{what}": "ann@example.com"
    for who in ("AUTHOR", "COMMITTER")
    for what in ("NAME", "EMAIL")
}


class Project:
    def __init__(self, site, stack):
        self.site, self.ws, self._stack, self._gateway = site, site.ws, stack, None
        self._marks = itertools.count()

    @property
    def gateway(self):
        if self._gateway is None:
            self._gateway = self._stack.enter_context(Gateway(self.site.config, session_id="s"))
        return self._gateway

    def call(self, tool, session_id="s", **arguments):
        result = self.gateway.call({"name": tool, "arguments": arguments}, session_id=session_id)
        assert result.ok, result.text
        return result

    def sh(self, *commands, session_id="s"):
        for command in commands:
            self.call("run_shell_command", session_id, command=command)

    @contextmanager
    def running(self, first="true", last="true"):
        """The block runs in the middle of a command."""
        begun, go = (self.site.out / f"mark-{next(self._marks)}" for _ in range(2))
        command = f"{first}; touch {begun}; until [ -e {go} ]; do sleep 0.02; done; {last}"
        with self.meanwhile(lambda: self.sh(command), begun, go):
            yield

    @contextmanager
    def meanwhile(self, call, begun, go):
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(call)
            try:
                eventually(lambda: begun.exists() or done.done())
                yield
            finally:
                go.touch()
            done.result()

    def cli(self, *args, stdin=""):
        return CliRunner().invoke(app, args, input=stdin)

    def undo(self, *more):
        done = self.cli("session", "undo", "s", "--yes", *more)
        assert done.exit_code == 0, (done.output, done.exception)
        return done.output

    def files(self):
        """The text of each, apart from the harness's own."""
        paths = {path.relative_to(self.ws): path for path in self.ws.rglob("*") if path.is_file()}
        own = (".git", ".gitignore", "policies", "twogate.yaml")
        return {str(at): path.read_text() for at, path in paths.items() if at.parts[0] not in own}


@pytest.fixture
def project(site, monkeypatch):
    site.env |= GIT
    site.configure({"write": [site.out], "env": ["OUT", *GIT]})
    monkeypatch.chdir(site.ws)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    with ExitStack() as stack:
        yield Project(site, stack)
