"""Arguments and actions in words, as every page, command and prompt has them."""

import pytest

from twogate.views.action import action_heading, action_phrase, action_sentence
from twogate.views.text import arguments_summary


@pytest.mark.parametrize(
    ("arguments", "summary"),
    [
        ({"pattern": "TODO", "path": "src"}, "TODO"),
        ({"path": "src", "command": "make"}, "make"),
        ({"content": "text", "file_path": "a.py"}, "a.py"),
        ({"uri": "file:///a"}, "file:///a"),
        ({"limit": 5, "query": "select 1"}, "select 1"),
        ({"pattern": "", "path": "src"}, "src"),
        ({"path": ["a"], "depth": 2}, "path=['a'], depth=2"),
        ({"command": "x" * 203}, "x" * 200 + "… (3 more characters)"),
        ({}, ""),
    ],
)
def test_arguments_are_summed_up_by_the_most_telling_one(arguments, summary):
    assert arguments_summary(arguments) == summary


@pytest.mark.parametrize(
    ("action", "heading", "sentence", "phrase"),
    [
        (
            {"kind": "exec", "program": "git", "argv": ["git", "commit", "-m", "a b"]},
            "exec git commit -m 'a b'",
            ("Run", "git commit -m 'a b'", []),
            "running git",
        ),
        (
            {"kind": "write", "path": "/b", "removes": True, "recursive": True},
            "write /b",
            ("Remove", "/b", ["and all below it"]),
            "writing /b",
        ),
        (
            {"kind": "read", "path": "/k", "secret": True, "in_workspace": False},
            "read /k",
            ("Read", "/k", ["a secret", "outside the workspace"]),
            "reading /k",
        ),
        (
            {"kind": "connect", "host": "example.com", "port": 443},
            "connect example.com:443",
            ("Connect to", "example.com:443", []),
            "reaching example.com:443",
        ),
        (
            {"kind": "opaque", "why": "it uses eval"},
            "opaque it uses eval",
            ("Do what cannot be foreseen:", "it uses eval", []),
            "this call (it uses eval)",
        ),
        (
            {"kind": "call"},
            "call",
            ("Call the tool, whose effects Twogate cannot see", "", []),
            "the tool 'query' of server 'db'",
        ),
        ({"kind": "new", "n": 1}, "new", ("Do", '{"kind": "new", "n": 1}', []), "this tool"),
    ],
)
def test_each_wording_of_an_action_names_the_same_target(action, heading, sentence, phrase):
    said = action_sentence(action)
    assert (said.verb, said.target, said.remarks) == sentence
    assert action_heading(action) == heading
    assert action_phrase(action, "query", "db") == phrase
