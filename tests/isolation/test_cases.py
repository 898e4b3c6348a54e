"""Who gets the blame, on model-labelled commands whose true cause is known."""

import pytest

from support.blame import LAYOUTS, score
from support.harness import NO_FUSE, needs

pytestmark = needs("bwrap", "curl", "git", "node")

# The output does not tell these from cases with the opposite cause.
BEYOND_THE_EVIDENCE = {"optional_curl_then_missing"}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("layout", "way"), [*((layout, "fuse") for layout in LAYOUTS), ("apart-in-tmp", "traced")]
)
@pytest.mark.parametrize(
    "name",
    [
        "isolation.jsonl",
        pytest.param(
            "isolation_more.jsonl",
            marks=needs("awk", "gcc", "make", "nc", "npm", "perl", "sqlite3", "tar", "wget"),
        ),
    ],
)
def test_the_sandbox_is_blamed_when_it_is_the_cause(
    name, layout, way, private_state, web, monkeypatch
):
    if way == "traced":
        monkeypatch.setenv(NO_FUSE, "1")
    faults, failed = score(name, layout, private_state, web)
    assert not faults["unlisted"]
    assert not faults["spoilt"]
    assert len(faults["undenied"]) <= failed * 0.2
    assert len(faults["blamed"]) <= 1
    assert {*faults["undenied"], *faults["blamed"]} <= BEYOND_THE_EVIDENCE
