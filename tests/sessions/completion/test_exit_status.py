"""What the success of a command proves. The commands are only parsed."""

import pytest

from twogate.sessions.completion.exit_status import proof_of

WANTED = (("pytest",), ("npm", "test"), ("make", "check"), ("./scripts/test",))


def proving(command):
    return [run for run in proof_of(command).runs if any(map(run.starts_with, WANTED))]


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "cd app && python -m pytest -q",
        "cd app; python3.12 -W error -m pytest -n 4 -v tests/test_*.py",
        "(cd app && pytest) 2>&1",
        "CI=1 .venv/bin/pytest -k 'a or b' > log.txt 2>&1",
        "source .venv/bin/activate && pytest &> log.txt",
        "uv run --with pytest pytest",
        "timeout 60 env CI=1 poetry run python -m pytest",
        "bash -c 'cd app && pytest'",
        "set -euo pipefail; pytest 2>&1 | tail -5",
        "pytest && echo passed",
        "make || true && pytest",
        "yes | npm test -- --runInBand",
        "timeout -k 5 --signal=INT 60 pytest",
        "(cd app && pytest) > log.txt && echo passed >&2",
        "pytest -o addopts=-q && echo passed > /dev/null",
        "time make check -j4",
        "./scripts/test unit",
    ],
)
def test_a_success_that_needs_the_tests_to_pass(command):
    assert [run.last for run in proving(command)] == [True]


@pytest.mark.parametrize(
    "command",
    [
        "pytest || true",
        "true || pytest",
        "pytest && echo passed || echo failed",
        "pytest | tail",
        "pytest; echo done",
        "pytest\ntrue",
        "pytest &",
        "cd app && pytest &",
        "! pytest",
        "if pytest; then :; fi",
        "echo pytest",
        "echo $(pytest)",
        "# pytest",
        "'pytest -q'",
        "which pytest",
        "command -v pytest",
        "pip install pytest",
        "uv run --with pytest true",
        "python -c pass -m pytest",
        "pytest-watch",
        "./pytest",
        "pytest --version",
        "python -m pytest -h",
        "pytest -q --collect-only",
        "pytest $FLAGS",
        "pytest -o 'addopts=-q --co'",
        "pytest --override-ini=addopts=--co",
        "PYTEST_ADDOPTS='-q --co' pytest",
        "env PYTEST_ADDOPTS=--co pytest",
        "export PYTEST_ADDOPTS=--co; pytest",
        "exit 0; pytest",
        "exec true; pytest",
        "trap 'exit 0' EXIT; pytest",
        "pytest() { true; }; pytest",
        "set -n; pytest",
        "false && set -o pipefail; pytest | tail",
        "(set -o pipefail); pytest | tail",
        "set -o pipefail; set +o pipefail; pytest | tail",
        "set -o pipefail; bash -c 'pytest | tail'",
        "bash -c 'pytest || true'",
        "npm install",
        "npm test --if-present",
        "make check -n",
        "pytest 'unclosed",
        "",
    ],
)
def test_a_success_that_proves_nothing(command):
    assert proving(command) == []


@pytest.mark.parametrize(
    "after",
    [
        "sed -i s/a/b/ app.py",
        "echo x > app.py",
        "cat $(touch x)",
        "> app.py",
        "(echo x) > app.py",
        "echo x >& app.py",
        "X=$(touch x)",
        "export X=$(touch x)",
        "cat <<< $(touch x)",
        "sh -c 'echo x' > app.py",
    ],
)
def test_what_follows_a_run_may_edit(after):
    assert [run.last for run in proving(f"pytest && {after}")] == [False]
