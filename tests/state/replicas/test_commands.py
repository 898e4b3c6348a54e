"""Each command finds the state where its config says it is."""

import json
import re

import pytest

RELEASE = "echo release >> marks"
READERS = ("audit list", "audit verify", "approvals list", "session list", "token list")
WRITERS = ("token create bot --role agent", "audit checkpoint")


def run(site, line, status=0):
    done = site.twogate(*line.split())
    assert done.returncode == status, (line, done.stdout, done.stderr)
    assert "Traceback" not in done.stderr
    return done.stdout if status == 0 else done.stdout + done.stderr


def test_each_command_works_on_postgresql(cluster):
    site, apart = cluster.site, cluster.replicas[0].site
    written = site.call("write_file", {"session_id": "s1"}, path="a.txt", content="private words")
    approval = site.sh(RELEASE, session_id="s1")["permission"]["approval_id"]
    assert [each["id"] for each in apart.listing("approvals", "list")] == [approval]
    run(apart, f"approvals approve {approval}")
    assert site.sh(RELEASE, session_id="s1")["status"] == "ok"
    site.stop()

    # A machine with a state folder of its own needs only the config.
    del apart.env["TWOGATE_CONFIG"]
    named = f"--config {site.config}"
    for line, shown in {
        "audit list --status ok --since 1d": written["call_id"],
        f"audit show {written['call_id']}": "private words",
        "audit export --format csv": written["call_id"],
        "audit export --format ocsf": "write_file",
        f"audit export --format bundle -o {site.out}/bundle": "Wrote",
        "audit report -o -": "write_file",
        "session list": "s1",
        "session show s1": "a.txt",
        "policy replay --recorded": "3",
        "token create bot --role agent": "_",
        "token list": "bot",
    }.items():
        assert shown in run(apart, f"{line} {named}"), line
    assert "OK" in run(apart, f"audit verify --bundle {site.out}/bundle")
    assert "+private words" in run(site, "session diff s1")
    run(site, "session undo s1 --yes")
    assert not (site.ws / "a.txt").exists()

    (site.out / "old").write_text(run(site, "audit checkpoint"))
    assert run(site, f"audit prove {site.out}/bundle/checkpoint {site.out}/old").strip()
    run(site, "audit rotate-key")
    assert "role that owns the log" in run(site, "audit erase --session s1 --yes", 1)
    assert cluster.as_owner("audit", "erase", "--session", "s1", "--yes").returncode == 0
    assert "private words" not in run(site, "audit export --payloads")
    assert cluster.verify(f"--checkpoint={site.out}/old")["erased"] > 0
    assert not [*site.state.glob("log.sqlite*"), *apart.state.glob("log.sqlite*")]


def test_a_folder_that_has_used_a_database_starts_no_second_log(cluster):
    site = cluster.site
    site.sh("true")
    site.configure()
    for line in (*READERS, *WRITERS):
        assert "state.database" in run(site, line, 1), line
    assert not (site.state / "log.sqlite").exists()


def test_a_fault_elsewhere_in_the_config_keeps_nobody_from_the_log(cluster):
    site = cluster.site
    call = site.sh("true")["call_id"]
    cluster.configure(profile="no-such", unknown_key=1)
    assert call in run(site, "audit list")

    payload = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(site.ws)}
    payload |= {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "hooked"}
    site.env["TWOGATE_HOOK_IDLE"] = "1"
    site.twogate("hook", "claude", stdin=json.dumps(payload))
    last = site.listing("audit", "list")[-1]
    assert (last["call_id"], last["status"]) == ("hooked", "gateway_error")


@pytest.mark.parametrize(
    ("text", "trusted", "refusal"),
    [
        ("mode: observe", False, None),
        ("policy: [", False, None),
        ("policy: [", True, None),
        ('state: {database: "postgresql://127.0.0.1:1/x"}', False, "not trusted"),
        ('{"st\\u0061te": {"database": "postgresql://127.0.0.1:1/x"}}', False, "not trusted"),
        ('policy: [\nstate: {database: "postgresql://127.0.0.1:1/x"}', True, "twogate.yaml:"),
        ('state: {database: "${NOT_SET}"}', True, "NOT_SET"),
        ('state: {databse: "postgresql://127.0.0.1:1/x"}', True, "database"),
    ],
)
def test_a_bad_config_is_passed_over_only_if_it_names_no_other_state(site, text, trusted, refusal):
    site.config.write_text(text)
    if not trusted:
        del site.env["TWOGATE_CONFIG"]
    said = run(site, "token create bot --role agent", 2 if refusal else 0)
    if refusal:
        assert refusal in said
    else:
        assert re.fullmatch(r"tg_[0-9a-f]{64}\n", said)
    assert (site.state / "log.sqlite").exists() == (refusal is None)


def test_doctor_checks_the_database_the_role_and_the_keys(cluster):
    def checks():
        lines = cluster.site.twogate("doctor", "--json").stdout
        assert cluster.password not in lines
        found = {each["check"]: each for each in map(json.loads, lines.splitlines())}
        return {name: found.get(name, {}).get("status") for name in ("database", "role", "keys")}

    assert checks() == {"database": "ok", "role": "ok", "keys": "ok"}
    cluster.sql(f"GRANT UPDATE ON twogate.records TO {cluster.role}")
    assert checks()["role"] == "warn"
    cluster.sql(f"REVOKE INSERT ON twogate.records FROM {cluster.role}")
    assert checks()["role"] == "fail"
    cluster.init()
    assert checks()["role"] == "ok"
    cluster.site.sh("true")
    cluster.site.stop()
    (cluster.keys / "signing.key").unlink()
    assert checks() == {"database": "ok", "role": "ok", "keys": "fail"}
    cluster.site.env["DATABASE_URL"] = cluster.url + "_absent"
    assert checks()["database"] == "fail"
