import shutil

import pytest

from twogate.config.settings import Limits, PolicySettings
from twogate.permission.policy import Policy


@pytest.fixture
async def load(tmp_path):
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
        chosen = PolicySettings(packs=packs, paths=(folder,), **settings)
        policies.append(await Policy.load(chosen, limits or Limits()))
        return policies[-1]

    yield load
    for policy in policies:
        await policy.aclose()


@pytest.fixture
def opa():
    return shutil.which("opa") or pytest.skip("opa is not on PATH")
