"""The policy judges what an alias of git's stands for. No command here is run."""

import pytest

from support.shell import Project

pytestmark = pytest.mark.anyio

ALIASES = r"""
[alias]
    st = status -sb
    pf = push --force
    again = PF origin
    opt = -c color.ui=never push '-f'
    sh = "!f() { git push \"$@\"; }; f"
    top = !cat .env
    ls = !git status
    status = push --force
    loop = loop
    local = status
    maybe = status
[includeIf "onbranch:main"]
    path = more
[help]
    autocorrect = immediate
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    for name in ("GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    (project.home / ".gitconfig").write_text(ALIASES)
    (project.home / "more").write_text("[alias]\nmaybe = push -f\n")
    (project.ws / ".git").mkdir()
    (project.ws / ".git/config").write_text("[alias]\nlocal = push --force-with-lease\n")
    return project


async def test_an_alias_gets_the_decision_of_what_it_stands_for(project):
    expected = {
        **dict.fromkeys(("git st", "git -C src st", "git ls", "git status"), "allow"),
        **dict.fromkeys(("git pf", "git again", "git opt", "git sh -f", "git local"), "deny"),
        **dict.fromkeys(("git maybe", "cd src && git top", "git pushh --force"), "deny"),
        **dict.fromkeys(("git loop", "git sh", "git st --unknown", "git lfs"), "ask"),
    }
    async with project.judge("coding") as judge:
        assert {command: (await judge(command)).decision for command in expected} == expected
        (project.home / ".gitconfig").write_text("[alias]\nst = push -f\n")
        assert (await judge("git st")).decision == "deny"
