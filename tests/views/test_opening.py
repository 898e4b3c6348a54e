"""The `twogate open` line for some access."""

import shlex

from twogate.model import Access
from twogate.views.opening import open_line


def test_the_line_names_each_thing_that_can_last() -> None:
    access = Access(read=("/opt/sdk",), hosts=("db:5432",), fetch=("https://x.test/a.git",))
    assert open_line(access) == (
        "twogate open --read /opt/sdk --host db:5432 --fetch https://x.test/a.git"
    )


def test_a_push_or_a_request_has_no_line() -> None:
    assert open_line(Access(push=("https://x.test/a.git",), requests=("DELETE /",))) is None


def test_a_name_stays_one_word_and_cannot_hide_the_rest() -> None:
    line = open_line(Access(read=("/a $(b); c", "/d\x1b[2K")), "gh pr")
    assert shlex.split(line or "") == ["twogate", "open", "--read", "/a $(b); c", "--for", "gh pr"]
