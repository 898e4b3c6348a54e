import json
import shutil
import subprocess
import tarfile
from contextlib import aclosing

import pytest

from support.harness import eventually, needs
from twogate.config.load import load_settings
from twogate.config.settings import Limits, PolicySettings
from twogate.errors import GatewayError, UsageError
from twogate.model import Action
from twogate.permission.policy.live import LivePolicy, load_policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.workbench.bundle import write_bundle

pytestmark = [pytest.mark.anyio, needs("opa")]
RULES = """package twogate.orders
deny contains data.words.no if { input.action.kind == "call"; not data.paused }
deny contains "never" if upper(input.n) == "A"
"""
ACTIONS = [
    Action("call"),
    Action("read", {"path": "/ws/.env", "in_workspace": True, "secret": True}),
    Action("connect", {"host": "example.com", "port": 443}),
]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "p/words").mkdir(parents=True)
    (folder / "p/orders.REGO").write_text(RULES)
    (folder / "p/orders_test.rego").write_text("package twogate.orders_test\ntest_a if true")
    (folder / "p/words/any.yaml").write_text("'no': refusé", encoding="utf-8")
    (folder / "twogate.yaml").write_text("policy: {paths: [p], default: deny}")
    return folder


async def bundle(project, output, revision=None):
    return await write_bundle(load_settings(project / "twogate.yaml"), output, revision)


def serve(opa, *bundles):
    (opa.authz.parent / ".manifest").write_text('{"roots": ["system/authz"]}')
    return opa.start("--bundle", opa.authz.parent, *bundles)


def central(opa):
    return PolicySettings(opa=opa.settings(push=False))


async def test_a_bundle_is_the_same_bytes_anywhere_and_opa_accepts_it(project, tmp_path):
    one, two = tmp_path / "one.tar.gz", tmp_path / "two.tar.gz"
    digest = await bundle(project, one)
    await bundle(shutil.copytree(project, tmp_path / "moved"), two)
    assert one.read_bytes() == two.read_bytes()
    with tarfile.open(one) as archive:
        manifest = json.load(archive.extractfile(".manifest"))
        assert not [name for name in archive.getnames() if "_test" in name]
    assert manifest["revision"] == digest
    assert {"paused", "twogate", "twogate_gateway", "words"} <= set(manifest["roots"])
    done = subprocess.run(["opa", "check", "--strict", "--bundle", one], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_a_central_opa_decides_as_the_embedded_engine_does(project, tmp_path, own_opa):
    digest = await bundle(project, tmp_path / "b.tar.gz", "r1")
    local = load_settings(project / "twogate.yaml").policy
    async with aclosing(await load_policy(local, Limits())) as embedded:
        expected = await embedded.decide({}, ACTIONS)
    shutil.rmtree(project)
    serve(own_opa, tmp_path / "b.tar.gz")
    assert own_opa.request("PUT", "/v1/data/paused", True)[0] == 400
    async with aclosing(await load_policy(central(own_opa), Limits())) as policy:
        verdict = await policy.decide({}, ACTIONS)
        assert verdict.rulings == expected.rulings
        assert (verdict.policy_digest, verdict.revision) == (digest, "r1")
        assert (await PolicySet.from_files(*policy.sources_of(digest))).digest == embedded.digest
        with pytest.raises(GatewayError, match=r"orders\.REGO\.rego:3: upper"):
            await policy.decide({"n": 1}, ACTIONS)


async def test_a_new_bundle_decides_as_soon_as_opa_has_it(project, tmp_path, own_opa, web):
    server, file = web(), tmp_path / "b.tar.gz"
    live = await LivePolicy.open(central(own_opa), Limits())
    policy = await live.current()
    with pytest.raises(GatewayError, match="cannot be reached"):
        await policy.decide({}, ACTIONS)
    assert await policy.policy_set() is None
    polling = {"min_delay_seconds": 1, "max_delay_seconds": 1}
    config = {"services": {"s": {"url": server.url}}}
    config["bundles"] = {"any": {"resource": "b", "polling": polling}}
    (tmp_path / "opa.json").write_text(json.dumps(config))
    own_opa.start("-c", tmp_path / "opa.json", own_opa.authz)
    with pytest.raises(GatewayError, match="holds no bundle"):
        await policy.decide({}, ACTIONS)
    digests = {}
    for word in ("first", "second"):
        (project / "p/words/any.yaml").write_text(f"'no': {word}")
        digests[word] = await bundle(project, file, word)
        server.pages["b"] = file.read_bytes()
        eventually(lambda: word in str(own_opa.request("GET", "/v1/data/words")))  # noqa: B023
        assert (await policy.policy_set()).digest == digests[word]
        verdict = await (await live.current()).decide({}, ACTIONS[:1])
        assert (verdict.rules[0].reason, verdict.revision) == (word, word)
        assert verdict.policy_digest == digests[word]
    assert policy.sources_of(digests["first"])[0]["paths/0/words/any.yaml"] == "'no': first"
    await live.aclose()


async def test_a_bundles_files_that_nothing_protects_are_refused(project, tmp_path, own_opa):
    await bundle(project, tmp_path / "b.tar.gz")
    (tmp_path / "loose").mkdir()
    subprocess.run(["tar", "-xf", "../b.tar.gz"], cwd=tmp_path / "loose", check=True)
    own_opa.start(own_opa.authz, tmp_path / "loose")
    with pytest.raises(GatewayError, match="not as a bundle"):
        await load_policy(central(own_opa), Limits())


@pytest.mark.parametrize(
    ("rules", "output", "revision", "cause"),
    [
        ("package a\nb := time.now_ns()", "b.tar.gz", None, r"x\.rego:2: .* reads the clock"),
        ("package system.log\nb := 1", "b.tar.gz", None, r"data\.system"),
        ("package a", "b.tar.gz", " ", "one line of text"),
        ("package a", "absent/b.tar.gz", None, "cannot be written"),
        ("package a", "p", None, "not a file"),
    ],
)
async def test_a_refusal_leaves_the_last_bundle(project, rules, output, revision, cause):
    (project / "p/x.rego").write_text(rules)
    (project / "b.tar.gz").write_text("last")
    before = set(project.iterdir())
    with pytest.raises(UsageError, match=cause):
        await bundle(project, project / output, revision)
    assert ((project / "b.tar.gz").read_text(), set(project.iterdir())) == ("last", before)


def test_from_the_command_to_the_log(site, own_opa):
    site.policy('package twogate.a\ndeny contains "from the bundle"')
    done = site.twogate("policy", "bundle", "--revision", "release-7")
    assert done.returncode == 0, done.stderr
    serve(own_opa, site.ws / "bundle.tar.gz")
    site.configure(policy={"opa": {"url": own_opa.url, "token": own_opa.token, "push": False}})
    result = site.call("write_file", path="made", content="x")
    assert (result["status"], (site.ws / "made").exists()) == ("permission_denied", False)
    assert "from the bundle" in result["message"]
    stored = b"".join(path.read_bytes() for path in site.state.rglob("*") if path.is_file())
    assert b'"revision":"release-7"' in stored
    assert b"paths/0/test.rego" in stored
    assert own_opa.token.encode() not in stored
