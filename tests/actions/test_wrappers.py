"""What each user of the table of wrappers makes of a command. The commands are only parsed."""

import pytest

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.agents.commands import Command
from twogate.config.load import load_settings
from twogate.isolation.secrets import Secrets
from twogate.sessions.completion.exit_status import proof_of

# What stands before `pytest`, whether it is an action of its own, and whether the success of the
# whole command proves that of pytest.
CASES = [
    ("env", False, True),
    ("env CI=1 TZ=UTC", False, True),
    ("env -C ..", False, False),
    ("timeout 60", False, True),
    ("timeout -k 5 --signal=INT --foreground 1.5m", False, True),
    ("timeout --preserve-status 60", False, False),
    ("timeout --unheard-of 60", True, False),
    ('timeout "$LIMIT"', True, False),
    ("/usr/bin/time", False, True),
    ("/usr/bin/time -o report", False, False),
    ("nice", False, True),
    ("nice -n 5", False, False),
    ("ionice -c 3", False, False),
    ("nohup", False, False),
    ("stdbuf -oL", False, False),
    ("command", False, True),
    ("exec", False, False),
    ("sudo -u build", True, False),
    ("setsid", True, False),
    ("taskset 1", True, False),
    ("flock lock", True, False),
]


@pytest.mark.parametrize(("wrapper", "is_action", "proves"), CASES)
def test_a_wrapper(tmp_path, monkeypatch, wrapper, is_action, proves):
    monkeypatch.chdir(tmp_path)
    paths, cwd = Paths(str(tmp_path), Secrets(load_settings(None))), str(tmp_path)
    command = f"{wrapper} pytest"

    actions = command_actions(command, paths, cwd)
    programs = [action.facts["program"] for action in actions if action.kind == "exec"]
    assert programs == [wrapper.split()[0]] * is_action + ["pytest"]
    assert any(run.starts_with(("pytest",)) for run in proof_of(command).runs) == proves
    # An agent's rule on an inner wrapper must find it, though it is no action.
    forms = Command(f"{wrapper} nice pytest", cwd, paths).argvs
    assert {("nice", "pytest"), ("pytest",)} <= set(forms)
