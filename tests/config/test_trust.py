import os
import pwd
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from twogate.cli.trust import trust
from twogate.config.folders import local_principal, state_dir
from twogate.config.load import load_settings
from twogate.config.trust import grant, is_trusted
from twogate.errors import ConfigError


def run(*args):
    app = typer.Typer()
    app.command()(trust)
    return CliRunner().invoke(app, args, catch_exceptions=False).output


@pytest.fixture
def found(tmp_path, monkeypatch):
    file = tmp_path / "my project" / "twogate.yaml"
    file.parent.mkdir()
    file.write_text("profile: none\n")
    monkeypatch.chdir(file.parent)
    return file


def test_a_found_config_is_used_only_while_trusted(found, private_state):
    with pytest.raises(ConfigError) as caught:
        load_settings(None)
    assert str(caught.value).endswith(f"twogate trust '{found}'")
    assert "NO ISOLATION" in run()
    assert load_settings(None).profile == "none"
    assert private_state.stat().st_mode & 0o777 == 0o700
    run("--remove")
    with pytest.raises(ConfigError, match="not trusted"):
        load_settings(None)


def test_a_named_config_needs_no_trust(found, monkeypatch):
    Path("other.yaml").write_text("profile: online\n")
    monkeypatch.setenv("TWOGATE_CONFIG", "other.yaml")
    assert load_settings(None).profile == "online"
    assert load_settings(Path("twogate.yaml")).file == found
    with pytest.raises(ConfigError, match="cannot be read"):
        load_settings(Path("absent.yaml"))


def test_links_borrow_no_trust(found, tmp_path):
    grant(found)
    (tmp_path / "alias").symlink_to(found.parent)
    assert is_trusted(tmp_path / "alias" / "twogate.yaml")
    link = tmp_path / "twogate.yaml"
    link.symlink_to(found)
    assert not is_trusted(link)
    grant(link)
    assert is_trusted(link)
    link.unlink()
    link.symlink_to(tmp_path / "elsewhere.yaml")
    assert not is_trusted(link)


def test_a_broken_config_is_not_trusted(found):
    found.write_text("profil: none\n")
    with pytest.raises(ConfigError, match="profil"):
        run(str(found))
    assert not is_trusted(found)


def test_summary_shows_commands_but_no_secret_or_escape(found, monkeypatch):
    monkeypatch.setenv("S", "hunter2")
    found.write_text('mcpServers: {s: {command: srv, args: ["${S}", "\\e\\n"], env: {K: "${S}"}}}')
    shown = run("--config", str(found))
    assert "srv '${S}' '\\x1b\\n'" in shown
    assert "hunter2" not in shown


def test_concurrent_grants_all_last(tmp_path):
    files = [tmp_path / str(number % 20) for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(grant, files))
    assert all(map(is_trusted, files))


def test_state_dir_is_absolute_and_not_created(found, monkeypatch):
    monkeypatch.setenv("TWOGATE_STATE_DIR", "state")
    assert state_dir() == found.parent / "state"
    monkeypatch.setenv("TWOGATE_STATE_DIR", "")
    monkeypatch.setenv("HOME", str(found.parent))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert state_dir().is_relative_to(found.parent)
    assert list(found.parent.iterdir()) == [found]


def test_principal_is_not_taken_from_the_environment(monkeypatch):
    monkeypatch.setenv("USER", "mallory")
    monkeypatch.setenv("LOGNAME", "mallory")
    names = {user.pw_name for user in pwd.getpwall() if user.pw_uid == os.getuid()}
    assert local_principal().id in (names or {str(os.getuid())})
