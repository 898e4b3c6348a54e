"""What a later release stored is not misread. For the log and bundles, see tests/audit."""

import json
from contextlib import closing

import apsw
import pytest

from twogate.config import trust
from twogate.config.grants import change_grant, read_grants
from twogate.errors import ConfigError, GatewayError, UsageError
from twogate.sessions.snapshots.store import SnapshotStore
from twogate.setup.receipts import Receipt


def test_snapshots(tmp_path):
    SnapshotStore(tmp_path).close()
    with closing(apsw.Connection(str(SnapshotStore.file(tmp_path)))) as db:
        assert db.pragma("user_version") == 2
        db.pragma("user_version", 3)
    with pytest.raises(GatewayError, match=r"version 3.*upgrade Twogate"):
        SnapshotStore(tmp_path)


@pytest.mark.parametrize("as_it_is", [False, True])
def test_trust(tmp_path, private_state, as_it_is):
    (config := tmp_path / "twogate.yaml").touch()
    holds = trust.is_vetted if as_it_is else trust.is_trusted
    trust.grant(config, as_it_is=as_it_is)
    (marker,) = (private_state / "trusted").iterdir()
    assert holds(config)
    marker.write_bytes(marker.read_bytes().replace(b"twogate trust v1\n", b"twogate trust v2\n"))
    assert not holds(config)


@pytest.mark.parametrize("tools", ["tools: [a]\n", "tools:\n  - a\n"])
def test_grants(tmp_path, tools):
    (file := tmp_path / "twogate.allow.yaml").write_text(f"version: 1\n{tools}")
    change_grant(file, "tools", "b", granted=True)
    assert file.read_text() == "version: 1\ntools:\n  - a\n  - b\n"
    assert read_grants(file)["tools"] == [{"text": "a"}, {"text": "b"}]
    file.write_text("version: 2\nlater: []\n")
    with pytest.raises(ConfigError, match="the only config version"):
        read_grants(file)


def test_receipts(tmp_path):
    receipt = Receipt(tmp_path / "twogate.yaml", "project")
    assert json.loads(receipt.encoded()) == {"version": 1, "files": {}}
    receipt.path.parent.mkdir(parents=True)
    receipt.path.write_text('{"version": 2}')
    with pytest.raises(UsageError, match="upgrade Twogate"):
        Receipt(tmp_path / "twogate.yaml", "project")
