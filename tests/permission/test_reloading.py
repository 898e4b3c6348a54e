import os

import anyio
import pytest
from structlog.testing import capture_logs

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import GatewayError
from twogate.model import Action
from twogate.permission.policy import live as reloading
from twogate.permission.policy.live import LivePolicy

pytestmark = pytest.mark.anyio
CALL = [Action("call")]


def denying(reason):
    return f'package twogate.a\ndeny contains "{reason}"\n'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.rego").write_text(denying("one"))
    (tmp_path / "p/b.rego").write_text("package twogate.b\ndeny contains x if some x in data.xs")
    (tmp_path / "p/data.yaml").write_text("xs: []")
    return tmp_path / "p"


@pytest.fixture
async def live(folder, engine_settings, monkeypatch):
    monkeypatch.setattr(reloading, "_CHECK_EVERY", 0)
    monkeypatch.setattr(reloading, "_QUIET", 0.01)
    grants = folder.with_name("twogate.allow.yaml")
    settings = PolicySettings(packs=(), paths=(folder,), grants=grants, **engine_settings)
    live = await LivePolicy.open(settings, Limits())
    yield live
    await live.aclose()


@pytest.fixture
def engine_name():
    return "embedded"


async def reasons(live):
    return [rule.reason for rule in (await (await live.current()).decide({}, CALL)).rules]


def while_waiting(monkeypatch, *steps):
    """Carry on with a save each time the reloader waits for the files to stand still."""
    left = list(steps)

    async def wait():
        if left:
            left.pop(0)()

    monkeypatch.setattr(reloading, "_wait", wait)
    return left


@pytest.mark.parametrize("engine_name", ["embedded", "opa"])
async def test_each_kind_of_edit_takes_force_and_an_earlier_set_still_decides(live, folder):
    first = await live.current()
    before = (folder / "a.rego").stat()
    (folder / "a.rego").write_text(denying("two"))
    os.utime(folder / "a.rego", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await reasons(live) == ["two"]
    (folder / ".draft").write_text("xs: [x]")
    (folder / ".draft").replace(folder / "data.yaml")
    assert await reasons(live) == ["two", "x"]
    (folder / "new").mkdir()
    (folder / "new/c.rego").write_text(denying("added"))
    (folder / "a.rego").unlink()
    assert await reasons(live) == ["added", "x"]
    verdict = await first.decide({}, CALL)
    assert (verdict.rules[0].reason, verdict.policy_digest) == ("one", first.digest)
    assert (await live.current()).digest != first.digest


async def test_a_kubernetes_volume_is_followed(live, folder):
    (folder / "a.rego").unlink()
    (folder / "a.rego").symlink_to("..data/a.rego")
    for version in ("v1", "v2"):
        (folder / f"..{version}").mkdir()
        (folder / f"..{version}/a.rego").write_text(denying(version))
        (folder / "..next").symlink_to(f"..{version}")
        (folder / "..next").replace(folder / "..data")
        assert await reasons(live) == [version]


async def test_a_broken_edit_keeps_the_last_good_set_and_is_logged_once(live, folder):
    good = await live.current()
    with capture_logs() as logs:
        for _ in range(2):
            (folder / "a.rego").write_text("package twogate.a\n\ndeny { true }")
            assert await reasons(live) == ["one"]
        assert f"{folder}/a.rego:3: " in live.fault
        folder.rename(folder.with_name("away"))
        assert await reasons(live) == ["one"]
        assert "cannot be read" in live.fault
    assert [entry["log_level"] for entry in logs] == ["error", "error"]
    folder.with_name("away").rename(folder)
    (folder / "a.rego").write_text(denying("one"))
    assert (await live.current(), live.fault) == (good, None)


async def test_a_save_that_moves_the_file_away_first_drops_no_rule(live, folder, monkeypatch):
    rules = folder / "a.rego"
    rules.rename(folder / "a.rego~")
    steps = [lambda text=text: rules.write_text(text) for text in ("package a", denying("two"))]
    left = while_waiting(monkeypatch, *steps)
    assert (await reasons(live), left) == (["two"], [])


async def test_files_that_never_stand_still_are_not_loaded(live, folder, monkeypatch):
    rules = folder / "a.rego"
    rules.unlink()
    steps = [lambda n=n: rules.write_text("package a" + "\n" * n) for n in range(4)]
    while_waiting(monkeypatch, *steps)
    assert (await reasons(live), live.fault) == (["one"], "the policy files keep changing")


async def test_a_data_file_that_was_emptied_is_taken_for_a_failed_save(live, folder):
    (folder / "data.yaml").write_text("xs: [x]")
    assert await reasons(live) == ["one", "x"]
    (folder / "data.yaml").write_text("")
    assert await reasons(live) == ["one", "x"]
    assert "data.yaml: this file is empty" in live.fault
    (folder / "data.yaml").write_text("{}")
    assert (await reasons(live), live.fault) == (["one"], None)


async def test_a_grant_counts_from_the_next_call(live, folder, monkeypatch):
    monkeypatch.setattr(reloading, "_CHECK_EVERY", 3600)
    (folder / "a.rego").unlink()
    grants = folder.with_name("twogate.allow.yaml")

    async def decision():
        policy = await live.current()
        return (await policy.decide({"tool": {"name": "a"}}, CALL)).decision

    assert await decision() == "ask"
    for tool, expected in [("a", "allow"), ("b", "ask"), ("a", "allow")]:
        grants.write_text(f"tools: [{tool}]")
        assert await decision() == expected
    grants.unlink()
    assert await decision() == "ask"


async def test_calls_at_once_share_one_reload_and_old_engines_end(live, folder, monkeypatch):
    monkeypatch.setattr(reloading, "_GRACE", 0)
    old, got = await live.current(), set()
    (folder / "a.rego").write_text(denying("two"))

    async def call():
        got.add(await live.current())

    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(call)
    assert got == {await live.current()} != {old}
    with pytest.raises(GatewayError, match="shut down"):
        await old.decide({}, CALL)
