"""`twogate policy replay`, on logs that real gateways wrote."""

import json
from contextlib import closing

import pytest

from twogate.errors import ConfigError, GatewayError
from twogate.permission.policy.policy_set import PolicySet, digest_of
from twogate.workbench.replay import policies
from twogate_audit.log.folder import Folder
from twogate_audit.log.log import Log
from twogate_audit.log.record_types import Record, parse_record
from twogate_audit.log.records import parse_fields
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of

ALLOW = "package twogate.test\n\nallow := true\n"
NO_B = """
deny contains {"id": "no-b", "reason": "Not b."} if endswith(input.action.path, "/b.txt")
"""
ASK_B = NO_B.replace("deny", "ask")
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


def write(site, name, content="x"):
    return site.call("write_file", {"id": name}, path=name, content=content)


def replay(site, *args):
    site.stop()
    done = site.twogate("policy", "replay", *args, "--json")
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def changes(site, *args):
    code, lines, told = replay(site, *args)
    assert code == bool(lines), told
    return [(line["call_id"], line["before"], line["after"]) for line in lines]


def rewrite(site, edit):
    """Makes the log anew, as the holder of its key could, so that it still verifies."""
    site.stop()
    with closing(Log.open(site.state)) as log, log.store.reading() as transaction:
        rows = lookup.bodies_between(transaction, 0, lookup.log_size(transaction))
        payloads = [payload_of(transaction, parse_record(*row)) for row in rows]
    entries = [(parse_fields(*row), payload) for row, payload in zip(rows, payloads, strict=True)]
    site.state = site.state.with_name(f"{site.state.name}-forged")
    site.env["TWOGATE_STATE_DIR"] = str(site.state)
    with closing(Log.open(site.state)) as log:
        with log.appending() as appender:
            for record, payload in entries:
                if record["type"] in ("policy", "decision", "outcome"):
                    edit(record, payload)
                    record.pop("payload", None)
                    appender.append(record["type"], record, payload)
        log.checkpoint()


def drop_payloads(site, kind, *, recorded):
    site.stop()
    with closing(Log.open(site.state)) as log, log.appending() as appender:
        for record in lookup.select(appender.transaction, Record, "type = ?", kind):
            appender.transaction.run("DELETE FROM payloads WHERE seq = ?", record.seq)
            if recorded:
                appender.append("erasure", {"erased": [[record.seq] * 2]})


@pytest.fixture
def history(site):
    site.policy(ALLOW + NO_B)
    assert [write(site, name)["status"] for name in ("a.txt", "b.txt")] == [
        "ok",
        "permission_denied",
    ]
    return site


def test_changes_are_grouped_by_rule_and_nothing_runs_or_is_recorded(history):
    site = history
    assert changes(site) == []
    (site.ws / "a.txt").unlink()
    (site.ws / "a.txt").symlink_to(site.ws / "elsewhere")
    site.write("next/p.rego", ALLOW + NO_B.replace("b.txt", "a.txt").replace("no-b", "no-a"))
    calls = site.listing("audit", "list")
    assert changes(site, "next") == [("a.txt", "allow", "deny"), ("b.txt", "deny", "allow")]
    told = site.twogate("policy", "replay", "next").stdout
    assert "no-a: allow -> deny (1 decision)\n  a.txt  write_file" in told
    assert "no-b: deny -> allow (1 decision)" in told
    assert "Checked 2 decisions: 2 would change." in told
    assert site.listing("audit", "list") == calls
    assert not (site.ws / "elsewhere").exists()
    assert not (site.ws / "b.txt").exists()


def test_selection_and_nothing_to_check(history):
    site = history
    site.policy(ALLOW)
    session = site.listing("audit", "list")[0]["session_id"]
    assert len(changes(site, "--session", session, "--workspace", ".", "--since", "1d")) == 1
    for option in (["--session", "other"], ["--workspace", ".."], ["--until", "1d"]):
        code, lines, told = replay(site, *option)
        assert (code, lines) == (1, [])
        assert "Nothing could be checked" in told
    told = replay(site, "--until", "2020-03-01", "--tz", "Asia/Tokyo")[2]
    assert "just before 2020-03-02 00:00:00+09:00. Time zone: Asia/Tokyo." in told


def test_no_log_is_no_success_and_a_faulty_candidate_is_told_first(site):
    code, _, told = replay(site)
    assert code == 1
    assert "nothing could be checked" in told
    site.policy("package twogate.test\nallow if {")
    code, _, told = replay(site)
    assert code == 2
    assert "test.rego" in told
    assert not Folder(site.state).database.exists()


def test_a_candidate_that_fails_is_a_change_and_opa_is_left_alone(history, web):
    opa = web()
    history.policy(ALLOW + 'deny := "text"\n')
    policy = {"packs": [], "paths": ["policies"], "opa": {"url": opa.url, "insecure": True}}
    history.configure(policy=policy)
    assert changes(history) == [("a.txt", "allow", "error"), ("b.txt", "deny", "error")]
    assert not opa.seen


def test_a_held_call_is_one_change(site):
    site.policy(ALLOW + ASK_B)
    approval = write(site, "b.txt")["permission"]["approval_id"]
    assert site.twogate("approvals", "approve", approval).returncode == 0
    assert write(site, "b.txt")["status"] == "ok"
    assert changes(site, "--recorded") == []
    site.policy(ALLOW)
    assert set(changes(site)) == {("b.txt", "ask", "allow")}


def test_other_rulings_neither_show_as_changes_nor_hide_one(site):
    handler = {"when": "before", "command": ["sh", "-c", "exit 2"], "profile": "none"}
    site.configure(handlers={"no": handler}, profile="none")
    assert write(site, "b.txt")["permission"]["by"] == "handler"
    assert write(site, "twogate.yaml")["permission"]["rules"][0]["id"] == "self-protection"
    assert changes(site) == changes(site, "--recorded") == []
    site.policy("package twogate.test\n\nask := true\n")
    lines = replay(site)[1]
    assert [(one["before"], one["after"], one["recorded"]) for one in lines] == [
        ("allow", "ask", "deny")
    ] * 2
    assert [one["other_rulings"][0]["rules"] for one in lines] == [
        ["handler:no"],
        ["self-protection"],
    ]


def test_hooked_calls_and_inert_tools(site):
    site.configure(policy={"packs": ["coding"]})
    site.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(ls:*)"]}}))
    for tool, given in (("TodoWrite", {"todos": []}), ("Bash", {"command": "ls"})):
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(site.ws)}
        event |= {"tool_name": tool, "tool_input": given, "tool_use_id": tool}
        site.twogate("hook", "claude", stdin=json.dumps(event))
    assert [call["decision"] for call in site.listing("audit", "list")] == ["allow", "deny"]
    assert changes(site) == changes(site, "--recorded") == []
    site.configure(policy={"packs": [], "default": "deny"})
    assert changes(site) == [("Bash", "allow", "deny")]


def test_recorded_needs_no_config_and_uses_each_policy_as_it_was(history):
    site = history
    site.policy(ALLOW)
    write(site, "c/b.txt")
    site.config.write_text("not: [a config")
    code, lines, told = replay(site, "--recorded")
    assert (code, lines) == (0, [])
    assert "Checked 3 decisions: each follows" in told


def _allowed(record, payload):
    rules = [{"id": "test", "reason": "twogate.test says allow"}]
    payload["rulings"][0] |= {"decision": "allow", "rules": rules}
    record |= {"decision": "allow", "rules": ["test"]}


def _overruled(record, payload):
    payload["policy_rulings"] = [dict(payload["rulings"][0])]
    _allowed(record, payload)


def _other_path(record, payload):
    _allowed(record, payload)
    payload["rulings"][0]["action"]["path"] = payload["policy_input"]["args"]["path"] = "/a.txt"


@pytest.mark.parametrize(
    "forge",
    [
        _allowed,
        _overruled,
        _other_path,
        lambda record, payload: record.update(decision="allow"),
        lambda record, payload: record.update(rules=["another"]),
        lambda record, payload: record.update(started=True),
        lambda record, payload: payload.update(rulings=[]),
        lambda record, payload: payload.update(policy_input=[1]),
    ],
)
def test_a_forged_verdict_is_caught(history, forge):
    def edit(record, payload):
        if record["type"] == "decision" and record["call_id"] == "b.txt":
            forge(record, payload)

    rewrite(history, edit)
    code, lines, told = replay(history, "--recorded")
    assert (code, [line["call_id"] for line in lines]) == (1, ["b.txt"]), told
    assert lines[0]["fault"]


def test_a_record_with_a_field_of_the_wrong_type_is_refused(history):
    rewrite(history, lambda record, _: record["type"] == "decision" and record.update(rules="no-b"))
    code, lines, told = replay(history, "--recorded")
    assert (code, lines) == (1, [])
    assert "is malformed" in told


def with_source(site, rego, *, digested=True, name="p.rego"):
    files, options = {f"paths/0/{name}": rego}, {"default": "ask", "disable": []}

    def edit(record, payload):
        if record["type"] == "policy":
            payload.update(files=files, options=options)
        if digested and "policy" in record:
            record["policy"] = digest_of(files, options)

    rewrite(site, edit)


def test_a_source_must_match_its_digest(history):
    with_source(history, ALLOW + NO_B + "# edited\n", digested=False)
    code, lines, _ = replay(history, "--recorded")
    assert code == 1
    assert "does not match its digest" in lines[0]["fault"]


@pytest.mark.parametrize(
    "body",
    [
        'http.send({"method": "get", "url": "URL"})',
        "count([1]) with count as http.send",
        'json.match_schema({}, {"$ref": "URL"})[0]',
        'json.verify_schema({"$schema": "URL", "$ref": "URL"})[0]',
        'json.match_schema({}, {"$ref": "FILE"})[0]',
    ],
)
def test_stored_rego_reaches_neither_network_nor_files(history, web, body):
    server, schema = web(), history.write("schema.json", "{}")
    body = body.replace("URL", f"http://127.0.0.1:{server.port}/").replace("FILE", schema.as_uri())
    with_source(history, f"package twogate.test\n\nallow if {{\n{body}\n}}\n")
    _, lines, told = replay(history, "--recorded")
    assert "allow" not in [line["after"] for line in lines], told
    assert "a.txt" in [line["call_id"] for line in lines]
    assert not server.seen


def test_a_masked_input_is_not_checkable_but_a_masked_result_is(site):
    site.write("key.txt", TOKEN)
    assert TOKEN not in json.dumps(site.call("read_file", path="key.txt"))
    write(site, "a.txt", TOKEN)
    for options in ([], ["--recorded"]):
        code, _, told = replay(site, *options)
        assert code == 0
        assert "Checked 1 decision:" in told
        assert (
            "Not checkable: 1 decision, as a secret or personal data in the input was masked"
            in told
        )


def test_a_masked_policy_is_not_checkable(site):
    site.policy(f"{ALLOW}# {TOKEN}\n")
    write(site, "a.txt")
    code, _, told = replay(site, "--recorded")
    assert code == 1
    assert "Nothing could be checked" in told
    assert "source was masked" in told


@pytest.mark.parametrize(
    ("kind", "recorded", "cause"),
    [
        ("decision", True, "the input was erased"),
        ("decision", False, "the input is missing"),
        ("policy", False, "the policy's source is missing"),
    ],
)
def test_what_is_gone_is_not_checkable(history, kind, recorded, cause):
    drop_payloads(history, kind, recorded=recorded)
    code, lines, told = replay(history, "--recorded")
    assert (code, lines) == (1, [])
    assert f"Not checkable: 2 decisions, as {cause}" in told


def test_a_central_opas_decisions_are_not_checkable(history):
    rewrite(history, lambda record, _: record.update(revision="r1"))
    code, _, told = replay(history, "--recorded")
    assert code == 1
    assert "2 decisions, as a central OPA decided" in told


def bundled(site, name, *options):
    site.stop()
    done = site.twogate("audit", "export", "--format", "bundle", "--output", name, *options)
    assert done.returncode == 0, done.stderr
    return site.ws / name


def test_a_bundle_is_verified_and_needs_no_config_or_state(history):
    site = history
    part = bundled(site, "part", "--session", site.listing("audit", "list")[0]["session_id"])
    site.policy(ALLOW)
    assert changes(site, "--bundle", "part") == [("b.txt", "deny", "allow")]
    rewrite(
        site, lambda record, payload: record.get("rules") == ["no-b"] and _allowed(record, payload)
    )
    bundled(site, "forged")
    assert site.twogate("audit", "verify", "--bundle", "forged").returncode == 0
    site.config.unlink()
    site.env["TWOGATE_STATE_DIR"] = str(site.out / "state")
    assert changes(site, "--recorded", "--bundle", "part") == []
    assert changes(site, "--recorded", "--bundle", "forged") == [("b.txt", "allow", "deny")]
    assert not (site.out / "state").exists()
    records = part / "records.jsonl"
    records.write_text(records.read_text().replace('"deny"', '"allow"'))
    code, lines, told = replay(site, "--recorded", "--bundle", "part")
    assert (code, lines) == (1, [])
    assert "the bundle does not verify" in told


def doubling(step):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {step.replace('*', f'*a{n}')}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    "text",
    [doubling("[*, *]"), doubling("{<<: [*, *]}"), doubling("{? [*, *] : 1}"), "a: &a [*a]"],
    ids=["lists", "merges", "keys", "itself"],
)
@pytest.mark.anyio
async def test_yaml_aliases_cannot_grow_without_bound(text):
    with pytest.raises(ConfigError, match="YAML aliases expand"):
        await PolicySet.from_files({"paths/0/d.yaml": text}, {"default": "ask", "disable": []})


def test_a_bundle_with_an_alias_bomb_is_refused(history):
    with_source(history, doubling("[*, *]"), name="d.yaml")
    code, lines, _ = replay(history, "--recorded", "--bundle", bundled(history, "bomb").name)
    assert code == 1
    assert "YAML aliases expand" in lines[0]["fault"]


@pytest.mark.anyio
async def test_a_policy_that_is_endless_to_read_is_given_up(monkeypatch):
    monkeypatch.setattr(policies, "_TRIAL_TIME", 2)
    # Each name with a variable in it is compared with every reference.
    chain = "".join(f"a{n + 1}[k] := 1 if some k in a{n}\n" for n in range(9000))
    rego = f"{ALLOW}{chain}a0 := [1]\n"
    source = {"files": {"paths/0/p.rego": rego}, "options": {"default": "ask", "disable": []}}
    with pytest.raises(GatewayError, match="policy p1 takes longer than 2 s to read"):
        await policies.refuse_if_costly("p1", source)


def test_a_policy_that_keeps_failing_is_not_tried_on_every_decision(history):
    for name in "cde":
        write(history, name)
    with_source(history, ALLOW + 'deny := "text"\n')
    code, lines, told = replay(history, "--recorded")
    assert (code, [line["after"] for line in lines]) == (1, ["error"] * 3)
    assert "Not checkable: 2 decisions, as the policy failed" in told
