"""A developer's ordinary steps work behind the hooks. support/steps.py explains the cases."""

import shutil
from contextlib import closing

import pytest

from support.steps import Trial, all_steps, search_path

STEPS = all_steps()


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_step(name):
    for program in ("bwrap", "git", *STEPS[name].get("needs", ())):
        if not shutil.which(program, path=search_path()):
            pytest.skip(f"not installed: {program}")
    with closing(Trial(STEPS[name])) as trial:
        trial.replay()
