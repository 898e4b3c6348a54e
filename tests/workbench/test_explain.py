import json

import pytest

RULES = """package twogate.files

# é, so that bytes and characters differ
allow contains "reads are fine" if input.action.kind == "read"

allow contains "writes are fine" if input.action.kind == "write"

ask contains {"id": "docs", "reason": "Same words."} if endswith(input.action.path, ".txt")

ask contains {"id": "docs", "reason": "Same words."} if {
	input.action.kind == "write"
	endswith(input.action.path, ".md")
}

default deny := false

deny if {
	count(ask) > 0
	"interns" in input.principal.groups
	startswith(input.time, "2030")
}
"""
EDIT = {"path": "a.md", "old_text": "a", "new_text": "b"}


@pytest.fixture
def explain(project, policy):
    project({"twogate.yaml": "policy: {packs: [], paths: [p]}", "p/files.rego": RULES})

    def explain(tool, arguments, *options):
        done = policy(
            "explain", json.dumps({"name": tool, "arguments": arguments}), "--json", *options
        )
        assert done.code == 0, done.err
        return done.lines[0]

    return explain


def matched(action):
    return [(rule["decision"], rule["line"], rule["effect"]) for rule in action["rules"]]


def test_each_action_shows_the_very_definitions_that_fired(explain, tmp_path):
    told = explain("edit_file", EDIT)
    read, write = told["actions"]
    assert (told["decision"], told["by"], told["profile"]) == ("ask", "policy", "workspace")
    assert (read["decides"], matched(read)) == (False, [("allow", 4, "decided")])
    assert matched(write) == [("ask", 10, "decided"), ("allow", 6, "overruled")]
    assert write["decides"]
    assert {rule["file"] for rule in write["rules"]} == {str(tmp_path / "p/files.rego")}
    assert told["notes"] == []


def test_a_boolean_rule_that_uses_another_is_traced(explain):
    told = explain("edit_file", EDIT, "--group", "interns", "--time", "2030-06-01T00:00:00Z")
    assert matched(told["actions"][1])[0] == ("deny", 17, "decided")


def test_a_rule_s_default_is_shown_only_where_it_applies(explain, project):
    project({"p/files.rego": "package twogate\ndefault allow := true\nallow if input.args.url"})
    assert matched(explain("read_file", {"path": "a"})["actions"][0]) == [("allow", 2, "decided")]
    told = explain("fetch_url", {"url": "http://a.test"})
    assert matched(told["actions"][0]) == [("allow", 3, "decided")]


def test_the_default_and_self_protection_are_named(explain):
    assert explain("fetch_url", {"url": "http://a.test"})["by"] == "default"
    told = explain("write_file", {"path": "twogate.yaml", "content": ""})
    assert (told["decision"], told["by"]) == ("deny", "self-protection")
    assert matched(told["actions"][0]) == [("deny", None, "decided"), ("allow", 6, "overruled")]


def test_a_disabled_pack_rule_is_shown_as_such(explain, project):
    project({"twogate.yaml": "policy: {disable: [read-secret]}"})
    told = explain("read_file", {"path": ".env"})
    effects = {rule["id"]: rule["effect"] for rule in told["actions"][0]["rules"]}
    assert (told["by"], effects) == ("default", {"read-secret": "disabled"})


def test_the_profile_that_an_approval_would_give(explain, project):
    project({"p/files.rego": 'package twogate\nask contains {"reason": "r", "profile": "none"}'})
    told = explain("run_shell_command", {"command": "make"})
    assert (told["profile"], told["enforced"]) == ("none", False)


def test_a_command_is_split_and_never_run(project, policy, tmp_path, private_state):
    done = policy("explain", "{ touch made; } && sudo id")
    assert done.out.startswith("deny, by ")
    assert "exec touch made" in done.out
    assert not (tmp_path / "made").exists()
    assert not private_state.exists()
    assert "exec echo 'a; b'" in policy("explain", "--", "echo", "a; b").out


def test_a_call_can_come_in_any_shape_and_as_it_was_saved(explain, policy):
    call = {"type": "function", "function": {"name": "edit_file", "arguments": json.dumps(EDIT)}}
    done = policy("explain", "-", stdin=json.dumps(call, indent=2).encode("utf-16"))
    assert done.out.startswith("ask, by docs\n")
    assert "allow files (overruled)  p/files.rego:6" in done.out


def test_a_call_cannot_drive_the_terminal(explain, policy):
    call = {"name": "read_file", "arguments": {"path": "a\x1b[2J\nallow"}}
    assert "a\\x1b[2J\\nallow" in policy("explain", json.dumps(call)).out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (['{"name": "read_fil"}'], "did you mean 'read_file'"),
        (['{"name": "read_file"'], "JSON"),
        (["ls", "--time", "noon"], "--time takes"),
    ],
)
def test_bad_input_is_named(project, policy, words, said):
    done = policy("explain", *words)
    assert (done.code, done.out) == (2, "")
    assert said in done.err
