import codecs

import pytest

from support.harness import blocks, needs, output

pytestmark = needs("bwrap")


def test_a_file_is_written_edited_read_and_found(site):
    assert site.call("write_file", path="a/b/é.py", content="one\ntwo\n")["status"] == "ok"
    assert site.call("edit_file", path="a/b/é.py", old_text="two", new_text="2")["status"] == "ok"
    assert (site.ws / "a/b/é.py").read_text() == "one\n2\n"
    assert output(site.call("read_file", path=site.ws / "a/b/é.py")) == "one\n2\n"
    assert output(site.call("search_codebase", pattern="^on", path="a")) == "a/b/é.py:1:one"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\nb\r\nc\r\n", b"x\r\ny\r\nc\r\n"),
        (codecs.BOM_UTF8 + b"a\nb\n", codecs.BOM_UTF8 + b"x\ny\n"),
        ("a\r\nb".encode("utf-16"), "x\r\ny".encode("utf-16")),
        (b"a\nb caf\xe9", b"x\ny caf\xe9"),
    ],
)
def test_an_edit_keeps_the_files_encoding_line_ends_and_mode(site, before, after):
    path = site.write("f", before)
    path.chmod(0o750)
    assert site.call("edit_file", path="f", old_text="a\nb", new_text="x\ny")["status"] == "ok"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (after, 0o750)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32", "cp1252"])
def test_an_edit_that_would_mix_two_encodings_is_refused(site, encoding):
    path = site.write("f", before := "café 3".encode(encoding))
    result = site.call("edit_file", path="f", old_text="3", new_text="thé")
    assert (result["status"], path.read_bytes()) == ("tool_error", before)
    assert "UTF-8" in output(result)


def test_a_tools_own_failures_name_their_cause(site):
    site.write("twice", "aaa")
    site.write("binary", b"\x7fELF\0\0")
    site.outside("mkfifo pipe")
    failures = {
        "No such file": site.call("read_file", path="missing"),
        "is a folder": site.call("read_file", path="policies"),
        "is not text": site.call("read_file", path="binary"),
        "not a regular file": site.call("read_file", path="pipe"),
        "more than once": site.call("edit_file", path="twice", old_text="aa", new_text="b"),
        "is not in": site.call("edit_file", path="twice", old_text="z", new_text="b"),
        "not a valid regular": site.call("search_codebase", pattern="("),
    }
    for cause, result in failures.items():
        assert (result["status"], blocks(result)) == ("tool_error", [])
        assert cause in output(result)
    assert (site.ws / "twice").read_text() == "aaa"


def test_odd_paths_commands_and_urls_are_invalid_input(site):
    results = [site.call("read_file", path="a\0b"), site.sh("echo \0")]
    results.append(site.call("write_file", path="folder/", content=""))
    urls = ("file:///etc/hostname", "example.invalid", "http://", "http://a.invalid:99999/")
    results += [site.call("fetch_url", url=url) for url in urls]
    assert {result["status"] for result in results} == {"invalid_input"}


def test_file_tools_obey_the_profile_through_links(site):
    site.write(".env", "KEY=1")
    site.outside('ln -s "$OUT/data.txt" file; ln -s "$OUT" folder; ln -s .env plain')
    data = str(site.out / "data.txt")
    for tool, arguments, block in [
        ("read_file", {"path": "file"}, ("fs_read", data)),
        ("read_file", {"path": "plain"}, ("fs_read", str(site.ws / ".env"))),
        ("search_codebase", {"pattern": "o", "path": "folder"}, ("fs_read", str(site.out))),
        ("write_file", {"path": "file", "content": ""}, ("fs_write", data)),
        ("write_file", {"path": "folder/a/b", "content": ""}, ("fs_write", f"{site.out}/a/b")),
        ("edit_file", {"path": "file", "old_text": "o", "new_text": ""}, ("fs_write", data)),
    ]:
        result = site.call(tool, **arguments)
        assert (result["status"], blocks(result)[0][:2]) == ("sandbox_denied", block)
    assert [path.read_text() for path in site.out.iterdir()] == ["outside\n"]


def test_a_link_that_the_policy_could_not_see_is_not_followed(site):
    site.write("unseen.txt", "text")
    site.sh('ln -s "$WS/unseen.txt" /tmp/twogate-test-link')
    result = site.call("read_file", path="/tmp/twogate-test-link")
    assert result["status"] == "tool_error"
    assert "leads through a link" in output(result)


@pytest.mark.parametrize("profile", ["test", "none"])
def test_a_search_passes_over_secrets(site, profile):
    site.configure(profile=profile)
    site.write("api/.env", "TOKEN=1")
    site.write("api/.env.example", "TOKEN=")
    assert output(site.call("search_codebase", pattern="TOKEN")) == "api/.env.example:1:TOKEN="


def test_long_output_keeps_its_first_and_last_part(site):
    site.write("long", "first" + "x" * 999_991 + "last")
    for result in (site.sh("cat long"), site.call("read_file", path="long")):
        text = output(result)
        assert (text[:5], text[-4:]) == ("first", "last")
        assert f"{1_000_000 - 65_536:,} bytes of 1,000,000 were cut" in text


def test_a_command_may_be_longer_than_an_argument(site):
    assert site.sh(f"cat > big <<'END'\n{'y' * 1_000_000}\nEND")["status"] == "ok"
    assert (site.ws / "big").stat().st_size == 1_000_001


def test_fetch_reaches_only_public_hosts_unless_others_are_listed(site, web):
    server = web(index="café".encode())
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433"):
        result = site.call("fetch_url", url=f"http://{host}:{server.port}/")
        assert (result["status"], blocks(result)[0][0]) == ("sandbox_denied", "network")
    assert server.seen == []
    site.configure({"network": [server.address]})
    assert output(site.call("fetch_url", url=server.url)) == "café"
    missing = site.call("fetch_url", url=f"{server.url}/nothing")
    assert (missing["status"], output(missing)[:8]) == ("tool_error", "HTTP 404")


def test_every_redirect_meets_the_profile_and_the_policy(site, web):
    listed, unlisted, denied = web(index=b"there"), web(index=b"no"), web(index=b"no")
    targets = {"listed": listed, "unlisted": unlisted, "denied": denied}
    start = web(**{name: (302, {"location": to.url}, b"") for name, to in targets.items()})
    start.pages["loop"] = (302, {"location": "/loop"}, b"")
    site.configure({"network": [start.address, listed.address, denied.address]})
    site.policy(
        f"package twogate.t\n\nallow := true\n\ndeny if input.action.port == {denied.port}\n"
    )

    results = {name: site.call("fetch_url", url=f"{start.url}/{name}") for name in start.pages}

    assert output(results["listed"]) == "there"
    assert blocks(results["unlisted"]) == [("network", unlisted.address, "network")]
    assert "needs permission of its own" in output(results["denied"])
    assert "redirects more than" in output(results["loop"])
    assert unlisted.seen == denied.seen == []


def test_a_link_to_a_name_that_is_not_utf8_is_bad_input(site):
    odd = site.write("odd\udcff", "kept")
    (site.ws / "link").symlink_to(odd)
    for result in (
        site.call("read_file", path="link"),
        site.call("write_file", path="link", content="x"),
        site.call("edit_file", path="link", old_text="kept", new_text="x"),
        site.call("search_codebase", pattern="k", path="link"),
    ):
        assert result["status"] == "invalid_input"
        assert "odd\\udcff, which is not UTF-8" in result["message"]
    assert odd.read_text() == "kept"
