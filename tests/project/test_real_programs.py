"""Who gets the blame when real programs swallow the error. The cases are model-labelled."""

import os

import pytest

from support.blame import score
from support.harness import NO_FUSE, needs

pytestmark = needs(
    *("bwrap", "/usr/bin/cargo", "cmake", "curl", "gcc", "git", "go", "javac", "jq", "make"),
    *("ninja", "node", "npm", "openssl", "perl", "pkg-config", "poetry", "psql", "rg", "sqlite3"),
    *("uv", "wget", "zip"),
)

# Neither the output nor the project tells these from cases with the opposite cause.
BEYOND_THE_EVIDENCE = {"psql_service_file", "metrics_port_then_missing_key"}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ["isolation_programs.jsonl", "isolation_programs_more.jsonl"])
def test_the_sandbox_is_blamed_when_it_is_the_cause(name, private_state, web, monkeypatch):
    # A version manager's shims do not work in a scratch home.
    monkeypatch.setenv("PATH", f"/usr/bin:{os.environ['PATH']}")
    faults, failed = score(name, "side-by-side", private_state, web)
    assert failed >= 20
    assert not faults["unlisted"]
    assert not faults["spoilt"]
    assert {*faults["undenied"], *faults["blamed"]} <= BEYOND_THE_EVIDENCE


@pytest.mark.slow
def test_a_sample_gets_the_same_blame_without_fuse(private_state, web, monkeypatch):
    monkeypatch.setenv("PATH", f"/usr/bin:{os.environ['PATH']}")
    monkeypatch.setenv(NO_FUSE, "1")
    denied = {"make_link_outside_lib", "configparser_home", "git_alternates_vendor"}
    sample = {*denied, "grep_no_match_with_env", "sibling_never_cloned"}
    faults, failed = score("isolation_programs.jsonl", "side-by-side", private_state, web, sample)
    assert failed == len(denied)
    assert not any(faults.values())
