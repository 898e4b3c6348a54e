"""What opens the database or signs the log stays out of an agent's reach, and is not lost."""

import json

import pytest

from support.harness import needs, output
from support.postgres import run
from twogate.config.load import read_settings
from twogate.errors import ConfigError
from twogate.isolation.secrets import Secrets

URL = "postgresql://gateway:scratch-pw-1@db/twogate"


@needs("bwrap")
def test_a_sandbox_cannot_read_a_config_that_holds_the_password(site, postgres):
    site.configure(state={"database": postgres.url})
    site.write("other.yaml", "database")
    assert output(site.sh("grep -l database *.yaml; true")).split()[0] == "other.yaml"
    # Reversed, so that no mask would catch it.
    assert postgres.password[::-1] not in str(site.sh("rev twogate.yaml"))
    assert "database" not in str(site.call("read_file", path="twogate.yaml")["content"])


@pytest.mark.parametrize(
    ("written", "is_secret"),
    [
        (URL, True),
        ("postgres://gateway@db/twogate?password=x", True),
        ("postgresql://gateway:x@${HOST}/twogate", True),
        (f"${{GIVEN:-{URL}}}", True),
        ("${GIVEN}", False),
        ("postgresql://gateway:${HOST}@db:5432/twogate", False),
        ("postgresql://gateway@db:5432/twogate?password=${HOST}", False),
    ],
)
def test_a_written_password_is_hidden_and_refused_in_git(site, monkeypatch, written, is_secret):
    monkeypatch.setenv("GIVEN", URL)
    monkeypatch.setenv("HOST", "db")
    site.configure(state={"database": written}, secrets=["!twogate.yaml"])
    site.outside("git init -q")
    assert Secrets(read_settings(site.config)).covers(site.config) == is_secret
    site.outside("git add twogate.yaml")
    if is_secret:
        with pytest.raises(ConfigError, match="git tracks") as refusal:
            read_settings(site.config)
        assert "scratch-pw" not in str(refusal.value)
    else:
        assert read_settings(site.config).state.database


def test_a_password_is_hidden_though_the_local_file_overrides_it(site):
    site.configure(state={"database": URL})
    site.write("twogate.local.yaml", "state: {database: 'postgresql://db/mine'}")
    assert Secrets(read_settings(site.config)).covers(site.config)


@pytest.mark.parametrize(
    ("written", "let_in", "refused"),
    [
        ("${DATABASE_URL}", "DATABASE_URL", "DATABASE_URL"),
        ("postgresql://gateway:${PW}@${HOST}/twogate", "PW", "PW"),
        ("postgresql://gateway@db/twogate", "PGPASSWORD", "PGPASSWORD"),
        ("${TWOGATE_DATABASE}", "TWOGATE_DATABASE", "TWOGATE_DATABASE"),
        ("${TWOGATE_DATABASE}", "DATABASE_URL", None),
        ("postgresql://gateway:${PW}@${HOST}/twogate", "HOST", None),
    ],
)
def test_no_profile_lets_the_password_in(site, monkeypatch, written, let_in, refused):
    given = {"DATABASE_URL": URL, "TWOGATE_DATABASE": URL, "PW": "x", "PGPASSWORD": "x"}
    for name, value in (given | {"HOST": "db"}).items():
        monkeypatch.setenv(name, value)
    site.configure({"env": [let_in]}, state={"database": written})
    if refused:
        with pytest.raises(ConfigError, match=f"'test' lets {refused} into"):
            read_settings(site.config)
    else:
        assert read_settings(site.config).profiles["test"].env == (let_in,)


def test_doctor_warns_of_a_server_that_asks_for_no_password(cluster):
    server = cluster.database.server
    rules = server.folder / "data" / "pg_hba.conf"
    rules.write_text(f"host all {cluster.role} 127.0.0.1/32 trust\n{rules.read_text()}")
    run(server.url(), "SELECT pg_reload_conf()")
    checks = map(json.loads, cluster.site.twogate("doctor", "--json").stdout.splitlines())
    [found] = (each for each in checks if each["check"] == "database")
    assert (found["status"], "asks for no password" in found["detail"]) == ("warn", True)


def test_no_export_goes_to_the_keys_folder(cluster):
    key = cluster.keys / "signing.key"
    before, link = key.read_text(), cluster.site.out / "link"
    link.symlink_to(key)
    for command in (
        ("export", "--force", "-o", str(key)),
        ("report", "--force", "-o", str(link)),
        ("export", "--format", "bundle", "-o", str(cluster.keys / "bundle")),
    ):
        done = cluster.site.twogate("audit", *command)
        assert (done.returncode, "in the keys folder" in done.stderr) == (2, True)
    assert key.read_text() == before


def test_an_outage_tells_a_stranger_nothing_of_the_database(cluster):
    replica, name = cluster.replicas[0], cluster.database.name
    replica.start()
    cluster.database.stop()
    for path in ("/v1/tools", "/console/approvals"):
        answer = replica.send(f"tg_{'0' * 64}", "GET", path)
        assert (answer.status_code, "the log cannot be read" in answer.text) == (503, True)
        assert name not in answer.text
    assert name in replica.errors()
