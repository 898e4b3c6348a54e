import shutil

import pytest

from support.opa_server import OpaServer
from twogate.config.settings import Limits, PolicySettings
from twogate.permission.policy.live import load_policy


def pytest_generate_tests(metafunc):
    """A test that loads a policy runs on both engines, unless its module lists `ENGINES`."""
    if "load" in metafunc.fixturenames:
        engines = getattr(metafunc.module, "ENGINES", ["embedded", "opa"])
        metafunc.parametrize("engine_name", engines)


@pytest.fixture(scope="module")
def shared_opa(tmp_path_factory):
    server = OpaServer(tmp_path_factory.mktemp("opa"))
    yield server.start()
    server.stop()


@pytest.fixture
def own_opa(tmp_path):
    """An OPA for one test, not yet started."""
    server = OpaServer(tmp_path / "opa")
    yield server
    server.stop()


@pytest.fixture
def engine_settings(engine_name, request):
    return {"opa": request.getfixturevalue("shared_opa").settings()} if engine_name == "opa" else {}


@pytest.fixture
async def load(tmp_path, engine_settings):
    """Load a folder of these files. One string stands for the rules of `twogate.orders`."""
    policies = []

    async def load(files, *, packs=(), limits=None, **settings):
        if isinstance(files, str):
            files = {"orders.rego": f"package twogate.orders\n{files}\n"}
        folder = tmp_path / f"policies{len(policies)}"
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        chosen = PolicySettings(packs=packs, paths=(folder,), **engine_settings | settings)
        policies.append(await load_policy(chosen, limits or Limits()))
        return policies[-1]

    yield load
    for policy in policies:
        await policy.aclose()


@pytest.fixture
def opa():
    return shutil.which("opa") or pytest.skip("opa is not on PATH")
