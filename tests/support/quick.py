"""The quick tier, which `--quick` selects.

It has every test that stays in the test's own process, and the first few of each file that start
Twogate on a `site`. It leaves out tests that are marked `slow`, and those that ask for a costly
program such as PostgreSQL or an agent, whose helpers call `leave_out`.
"""

from collections import Counter

import pytest

SITE_TESTS_PER_FILE = 2
selected = False


def leave_out(program):
    """Skip the running test in the quick tier, because it needs `program`."""
    if selected:
        pytest.skip(f"the quick tier does not start {program}")


def choose(tests):
    chosen, with_site = [], Counter()
    for test in tests:
        if test.get_closest_marker("slow"):
            continue
        if "site" in test.fixturenames:
            with_site[test.path] += 1
            if with_site[test.path] > SITE_TESTS_PER_FILE:
                continue
        chosen.append(test)
    return chosen
