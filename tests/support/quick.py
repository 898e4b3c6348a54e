"""The quick tier, which `--quick` selects.

It has the tests that need no `site`, and the first of each file that does. It has all of the
pipeline's, since every call goes through that. It leaves out tests that are marked `slow`, and
those that ask for a costly program such as PostgreSQL or an agent, whose helpers call `leave_out`.
"""

import pytest

selected = False


def leave_out(program):
    """Skip the running test in the quick tier, because it needs `program`."""
    if selected:
        pytest.skip(f"the quick tier does not start {program}")


def choose(tests):
    chosen, with_site = [], set()
    for test in tests:
        if test.get_closest_marker("slow"):
            continue
        if "site" in test.fixturenames and test.path.parent.name != "pipeline":
            if test.path in with_site:
                continue
            with_site.add(test.path)
        chosen.append(test)
    return chosen
