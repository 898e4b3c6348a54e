"""Which calls get what is opened for one command."""

import pytest

from support.shell import Project
from twogate.actions.shell.command import command_actions
from twogate.config.openings import Opening
from twogate.permission.opened import opened_for_command


@pytest.fixture
def keys(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    other = str(project.home / "other")
    things = {"hosts": "db.test:5432", "read": other, "write": other, "env": "TOKEN"}

    def keys(command, words=("gh", "pr")):
        actions = command_actions(command, project.paths, str(project.ws))
        openings = [Opening(key, thing, words) for key, thing in things.items()]
        return {each.key for each in opened_for_command(openings, actions, project.paths)}

    return keys


def test_the_command_has_it_alone_or_with_filters(keys):
    for command in (
        *("gh pr list", "cd src && gh pr list | tail -5", "timeout 9 /usr/bin/gh pr list 2>&1"),
        *("gh pr view 1 > out && gh pr diff 1", "gh pr list | grep -c x; echo done"),
        "gh pr create --body \"$(cat <<'EOF'\ntext\nEOF\n)\"",
    ):
        assert keys(command) == {"hosts", "read", "write", "env"}, command
    assert keys("uv run pytest -q", ("uv", "run", "pytest"))


def test_a_call_in_which_anything_else_could_use_it_gains_nothing(keys):
    for command in (
        *("gh pr list; ./evil", "PATH=. gh pr list", "GH_PAGER=./evil gh pr list", "./gh pr list"),
        *("gh repo delete", "gh pr list & gh auth token", "gh pr view $(./evil)", "tail x"),
        *("gh() { ./evil; }; gh pr list", "gh pr list | sh", "gh pr list; git status"),
        *("gh pr list; echo $TOKEN", "gh pr list; echo x > /dev/tcp/db.test/5432"),
        *("source x; gh pr list", "gh pr list | xargs ./evil", "gh pr list; node --version"),
        *("gh pr list | sort --compress-program=./evil", "trap ./evil EXIT; gh pr list"),
    ):
        assert not keys(command), command
    assert not keys("uv run ./evil", ("uv", "run"))


def test_a_filter_that_opens_a_file_gains_no_path_and_no_variable(keys):
    for command in (
        *("gh pr list; cat ../other/x", "gh pr list; tail < README.md"),
        *("gh pr list; echo ../other/*", "gh pr list; cat /proc/2/environ"),
    ):
        assert keys(command) == {"hosts"}, command
    assert "write" not in keys("gh pr list; echo x > ../other/x")
    assert "env" not in keys("gh pr list | jq env")
