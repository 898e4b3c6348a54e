"""A remote's one spelling, and the refs at the start of a push."""

import asyncio
from pathlib import Path

import pytest

from twogate.errors import GatewayError
from twogate.formats.git_packets import FLUSH, Push, packet, read_push
from twogate.formats.git_url import spelt

OLD, NEW, NONE = b"1" * 40, b"2" * 40, b"0" * 40


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("https://pat:hunter2@Git.Example.com:443/a/b.git/", "https://git.example.com/a/b.git"),
        ("http://token@127.0.0.1:8080/r", "http://127.0.0.1:8080/r"),
        ("git://example.com:9418/r", "git://example.com/r"),
        ("git@Example.com:a/b.git", "git@example.com:a/b.git"),
        ("git@example.com:/srv/r.git", "ssh://git@example.com/srv/r.git"),
        ("git+ssh://git:hunter2@example.com:22/a%20b", "ssh://git@example.com:22/a b"),
        ("ssh://work/~ann/r", "work:~ann/r"),
        ("ssh://work:2222/~/r", "ssh://work:2222/~/r"),
        ("[git@work:2222]:r", "[git@work:2222]:r"),
        ("git@[::1]:r", "git@[::1]:r"),
        ("ssh://[::1]:2222/100%25", "ssh://[::1]:2222/100%25"),
        ("file:///nowhere/a%20b/.git", "/nowhere/a b"),
        ("../other", "/nowhere/other"),
        ("./a:b", "/nowhere/project/a:b"),
        ("ext::sh -c id", None),
        ("s3://bucket/r", None),
        ("ssh://-oProxyCommand=id/r", None),
        ("ssh://a$(id)@host/r", None),
        ("host:-x", None),
        ("ssh://host:99999/r", None),
        ("ssh://host/a%0ab", None),
        ("https://example.com/a/%2e%2e/b", None),
        ("https://example.com#@other.example/r", None),
    ],
)
def test_a_remote_has_one_spelling(written: str, expected: str | None) -> None:
    assert spelt(written, "/nowhere/project") == expected
    assert expected is None or spelt(expected) == expected


def test_a_folder_is_spelt_as_the_repository_that_git_would_find(tmp_path: Path) -> None:
    (tmp_path / "r.git").mkdir()
    (tmp_path / "r.git/HEAD").touch()
    (tmp_path / "link").symlink_to("r.git")

    assert {spelt(name, str(tmp_path)) for name in ("r", "r.git/", "link")} == {f"{tmp_path}/r.git"}


def read(data: bytes) -> Push:
    async def run() -> Push:
        reader = asyncio.StreamReader()
        reader.feed_data(data)
        reader.feed_eof()
        return await read_push(reader.readexactly)

    return asyncio.run(run())


def test_a_push_is_read_up_to_its_pack() -> None:
    lines = (
        b"shallow " + OLD,
        b"%b %b refs/heads/main\0 report-status push-options" % (OLD, NEW),
        b"%b %b refs/tags/\xff\n" % (OLD, NONE),
    )
    start = b"".join(map(packet, lines)) + FLUSH + packet(b"ci.skip") + FLUSH

    push = read(start + b"PACK")

    assert [(each.ref, each.deletes) for each in push.updates] == [
        ("refs/heads/main", False),
        ("refs/tags/\\xff", True),
    ]
    assert (push.options, push.sent) == (("ci.skip",), start)
    assert packet(b"ng refs/heads/main not today\n") in push.rejection("not\ntoday")


@pytest.mark.parametrize(
    "line",
    [
        b"push-cert\0 report-status",
        b"%b %b HEAD" % (OLD, NEW),
        b"%b %b refs/heads//main" % (OLD, NEW),
        b"%b %b refs/heads/a\n%b %b refs/heads/main" % (OLD, NEW, OLD, NEW),
        b"",
    ],
)
def test_a_push_whose_refs_are_not_certain_is_refused(line: bytes) -> None:
    with pytest.raises(GatewayError):
        read(packet(line) + FLUSH)
