import json
import os
import shutil
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest

from support.harness import Site
from twogate import known_agents
from twogate.cli.app import app
from twogate.errors import TwogateError, UsageError
from twogate.formats import jsonc
from twogate.formats.text import read_text

_HOOKS = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/hooks.json",
}


class Project(Site):
    """A repository that has never met Twogate, and that Codex and Gemini CLI trust."""

    def __init__(self, folder, state, capfd):
        super().__init__(folder, state)
        self._capfd = capfd
        self.config.unlink()
        shutil.rmtree(self.ws / "policies")
        del self.env["TWOGATE_CONFIG"]
        self.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        self.outside("git init -q")
        self.codex_config = self.write(
            self.home / ".codex/config.toml",
            f'# mine\n[projects."{self.ws}"]\ntrust_level = "trusted"  # since May\n',
        )

    def run(self, *args):
        """In this process, which saves a second a command."""
        self._capfd.readouterr()
        try:
            code, cause = app(list(args), standalone_mode=False) or 0, ""
        except TwogateError as error:
            code, cause = 2 if isinstance(error, UsageError) else 1, str(error)
        return SimpleNamespace(code=code, text="".join(self._capfd.readouterr()) + cause)

    def init(self, *args):
        done = self.run("init", *args, "--yes")
        assert done.code == 0, done.text
        return done.text

    def typing(self, keys, *args, finds_gh=False):
        """`twogate init` on a terminal. Its questions do not depend on whether `gh` is here."""
        unasked = "from twogate.setup import gh; gh.offer = lambda *_: None\n"
        start = unasked * (not finds_gh) + "from twogate.__main__ import main; main()"
        user, terminal = os.openpty()
        try:
            os.write(user, keys.encode())
            done = subprocess.run(
                [sys.executable, "-c", start, "init", *args],
                cwd=self.ws,
                env=self.env,
                stdin=terminal,
                capture_output=True,
                text=True,
            )
        finally:
            os.close(user)
            os.close(terminal)
        return SimpleNamespace(code=done.returncode, text=done.stdout + done.stderr)

    def hooks_file(self, agent):
        return self.ws / _HOOKS[agent]

    def settings(self, path):
        text = read_text(self.ws / path)
        return tomllib.loads(text) if str(path).endswith(".toml") else jsonc.loads(text)

    def merge(self, path, **settings):
        before = self.settings(path) if (self.ws / path).exists() else {}
        return self.write(path, json.dumps(before | settings, indent=2, default=str) + "\n")

    def track(self, *paths):
        subprocess.run(["git", "add", "-f", *paths], cwd=self.ws, env=self.env, check=True)

    def to_commit(self):
        """The text of each file that `git add -A` would take."""
        names = self.outside("git ls-files --cached --others --exclude-standard").splitlines()
        return {name: read_text(self.ws / name) for name in names}

    def snapshot(self):
        paths = [path for path in self.folder.rglob("*") if ".git" not in path.parts]
        return {
            path: (path.is_symlink(), path.stat().st_mode, path.is_file() and path.read_bytes())
            for path in (*paths, self.ws / ".git/info/exclude")
        }

    def checks(self, agent):
        lines = map(json.loads, self.run("doctor", "--json").text.splitlines())
        return [(line["status"], line["cause"]) for line in lines if line["check"] == agent]


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands for /etc in this process, with a folder for each agent."""
    folder = tmp_path / "Ann's files/etc"
    for name in ("claude", "codex", "gemini"):
        monkeypatch.setattr(known_agents.load(name, "settings"), "MANAGED", folder / name)
    return folder


@pytest.fixture
def project(tmp_path, private_state, system, monkeypatch, capfd, whole_program):
    project = Project(tmp_path / "Ann's files", private_state, capfd)
    for name in os.environ.keys() - project.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.ws)
    monkeypatch.setattr(sys, "stdin", None)
    yield project
    project.stop()


@pytest.fixture(params=_HOOKS)
def agent(request):
    return request.param
