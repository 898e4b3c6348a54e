"""The quick tier, which `--quick` selects.

It has every test of a part of Twogate. Of those that run the whole program, it has the first in
each file, and all of the pipeline's, since every call goes through that. It leaves out tests that
are marked `slow`, and those that ask for a costly program such as PostgreSQL or an agent, whose
helpers call `leave_out`.
"""

import pytest

selected = False


def leave_out(program):
    """Skip the running test in the quick tier, because it needs `program`."""
    if selected:
        pytest.skip(f"the quick tier does not start {program}")


def choose(tests):
    chosen, sampled = [], set()
    for test in tests:
        if test.get_closest_marker("slow"):
            continue
        if "whole_program" in test.fixturenames and test.path.parent.name != "pipeline":
            if test.path in sampled:
                continue
            sampled.add(test.path)
        chosen.append(test)
    return chosen
