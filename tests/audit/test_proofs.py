import json
import os
import subprocess
from base64 import b64encode
from contextlib import closing
from functools import reduce
from itertools import combinations_with_replacement
from pathlib import Path

import pytest

from support.harness import needs
from twogate_audit.bundle.manifest import Scope
from twogate_audit.bundle.writer import write_bundle
from twogate_audit.log import proofs
from twogate_audit.log.checkpoints import Checkpoint
from twogate_audit.log.log import Log
from twogate_audit.log.merkle import Frontier

LEAVES = [
    bytes.fromhex(h) for h in ("", "00", "10", "2021", "3031", "40414243", "5051525354555657")
]
ROOTS = {
    1: "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    3: "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    7: "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
}
VECTORS = [Checkpoint(size, bytes.fromhex(root), "") for size, root in ROOTS.items()]
GOPATH = Path("/usr/share/gocode")


def tree(leaves):
    return reduce(Frontier.extended, leaves, Frontier())


def subtrees(start, end):
    return tree(LEAVES[start:end]).root


def spoiled(proof):
    yield [*proof, bytes(32)]
    for place in range(len(proof)):
        yield [*proof[:place], *proof[place + 1 :]]
        yield [*proof[:place], bytes(32), *proof[place + 1 :]]
    if len(proof) > 1:
        yield proof[::-1]


@pytest.mark.parametrize("signed", VECTORS, ids=ROOTS)
def test_inclusion_leads_to_the_published_roots(signed):
    for seq, leaf in enumerate(LEAVES[: signed.size]):
        proof = proofs.inclusion(subtrees, seq, signed.size)
        assert proofs.tree_before(leaf, seq, proof, signed) == tree(LEAVES[:seq])
        assert not any(proofs.tree_before(leaf, seq, bad, signed) for bad in spoiled(proof))
        assert not any(proofs.tree_before(leaf, n, proof, signed) for n in {*range(-1, 9)} - {seq})


@pytest.mark.parametrize(("old", "new"), list(combinations_with_replacement(VECTORS, 2)))
def test_consistency_links_the_published_roots(old, new):
    proof = proofs.consistency(subtrees, old.size, new.size)
    assert proofs.extends(old, new, proof)
    assert not any(proofs.extends(old, new, bad) for bad in spoiled(proof))
    assert not proofs.extends(Checkpoint(old.size, bytes(32), ""), new, proof)
    assert not proofs.extends(old, Checkpoint(new.size, bytes(32), ""), proof)


@needs("go")
@pytest.mark.skipif(not (GOPATH / "src/golang.org/x/mod").is_dir(), reason="needs Go's x/mod")
def test_go_accepts_our_proofs_and_checkpoints_and_refuses_spoiled_ones(private_state, tmp_path):
    good, heads = [], []
    with closing(Log.open(private_state)) as log:
        for size in range(1, 20):
            with log.appending() as appender:
                appender.append("event", {"event": "café"})
            heads.append(log.checkpoint())
            write_bundle(log, bundle := tmp_path / str(size), Scope(since="2000"))
            files = {file.name: file.read_text("utf-8") for file in bundle.iterdir()}
            signed = {"key": files["verifier.key"].strip(), "checkpoint": files["checkpoint"]}
            lines = (files[name].splitlines() for name in ("records.jsonl", "proofs.jsonl"))
            for record, proof in zip(*lines, strict=True):
                good.append({**signed, "record": record, **json.loads(proof)})
            with log.store.reading() as transaction:
                for old in heads:
                    link = json.loads(proofs.link(transaction, old, heads[-1]))
                    good.append({**signed, "old": old.note, "proof": link["proof"]})
    bad = []
    for case in good:
        size, root = case["checkpoint"].split("\n")[1:3]
        edits = ((f"\n{size}\n", f"\n{size}0\n"), (root, b64encode(bytes(32)).decode()))
        bad += [case | {"checkpoint": case["checkpoint"].replace(*edit)} for edit in edits]
        proof = proofs.decode(case["proof"], "proof")
        bad += [case | {"proof": proofs.encode(wrong)} for wrong in spoiled(proof)]
        if "record" in case:
            bad += [case | {"record": case["record"] + " "}, case | {"seq": case["seq"] + 1}]
    go = {"GO111MODULE": "off", "GOPATH": str(GOPATH), "GOCACHE": str(tmp_path / "cache")}
    done = subprocess.run(
        ["go", "run", Path(__file__).with_name("check_proofs.go")],
        input="\n".join(map(json.dumps, good + bad)),
        env=os.environ | go | {"CGO_ENABLED": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert len(good) == 380
    assert done.stdout.split() == ["true"] * len(good) + ["false"] * len(bad)
