from base64 import b64encode
from functools import reduce
from hashlib import sha256

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from twogate_audit.errors import IntegrityError
from twogate_audit.log.checkpoints import Signer, Verifier
from twogate_audit.log.merkle import Frontier, subtree_ends
from twogate_audit.log.records import canonical, label

LEAVES = [
    bytes.fromhex(h) for h in ("", "00", "10", "2021", "3031", "40414243", "5051525354555657")
]
KEY = "example.com/log+1dde4531+ATtqJ7zOtqQtYqOo0CpvDXNlMhV3HeJDpjrASKGLWdop"
NOTE = (
    "example.com/log\n3\nrra8/idLcKFPsGel5VeCZNsPqbUa9eC6FZFY8yngbnc=\n\n— example.com/log "
    "Hd5FMYB3g1ihg1sJNhrrGWVW0RVMR171v/KvceulKg7e4MruakCV3tso4OBJm8VA9Dr1C6zbzq6soT5+SMuoRwebNww=\n"
)


def tree(leaves):
    return reduce(Frontier.extended, leaves, Frontier())


def root_by_definition(leaves):
    if len(leaves) < 2:
        return sha256(b"\0" + leaves[0] if leaves else b"").digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    halves = root_by_definition(leaves[:split]) + root_by_definition(leaves[split:])
    return sha256(b"\1" + halves).digest()


@pytest.mark.parametrize(
    ("size", "root"),
    [
        (1, "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d"),
        (3, "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77"),
        (7, "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c"),
    ],
)
def test_roots_match_the_published_vectors(size, root):
    assert tree(LEAVES[:size]).root.hex() == root


@given(st.lists(st.binary(max_size=4), max_size=70))
def test_the_frontier_agrees_with_the_definition_and_with_the_stored_nodes(leaves):
    whole = tree(leaves)
    assert whole.root == root_by_definition(leaves)
    assert whole.nodes == tuple(
        tree(leaves[: end + 1]).nodes[-1] for end in subtree_ends(len(leaves))
    )


def test_signing_matches_the_vector():
    signer = Signer("example.com/log", Ed25519PrivateKey.from_private_bytes(bytes(32)))
    assert str(signer.verifier) == KEY
    assert signer.sign(3, tree(LEAVES[:3]).root).note == NOTE


@pytest.mark.parametrize(
    "note",
    [
        NOTE,
        "\ufeff" + NOTE.replace("\n", "\r\n"),
        NOTE.rstrip(),
        NOTE + f"— witness {b64encode(bytes(68)).decode()}\n" * 16,
    ],
)
def test_a_note_opens(note):
    opened = Verifier.parse(KEY + "\r\n", "key").open(note, "note")
    assert (opened.size, opened.root) == (3, tree(LEAVES[:3]).root)


@pytest.mark.parametrize(
    ("note", "fault"),
    [
        (NOTE.replace("\n3\n", "\n2\n"), "bad signature"),
        (NOTE.replace("\n3\n", "\n03\n"), "not a signed checkpoint"),
        (NOTE.replace("Nww=", "N"), "bad signature"),
        (NOTE.replace("— example.com/log", "— other"), "not signed by"),
        (NOTE.replace("example.com", "example.org", 1), "is of the log"),
        (NOTE + NOTE.splitlines()[-1].replace("g1ih", "g2ih"), "bad signature"),
        (NOTE.split("—")[0], "not a signed checkpoint"),
        ("", "not a signed checkpoint"),
    ],
)
def test_a_bad_note_is_refused(note, fault):
    with pytest.raises(IntegrityError, match=fault):
        Verifier.parse(KEY, "key").open(note, "note")


@pytest.mark.parametrize("key", ["", KEY.replace("1dde", "2dde"), KEY.replace("+AT", "+Aj"), NOTE])
def test_a_bad_key_is_refused(key):
    with pytest.raises(IntegrityError, match="verifier key"):
        Verifier.parse(key, "key")


@pytest.mark.parametrize("odd", ["x" * 5000, "a\0b", "\ud800", "a\nb"], ids=range(4))
def test_no_name_can_pass_for_the_stand_in_of_another(odd):
    assert label(odd).isprintable()
    assert len({odd, label(odd), label(label(odd))}) == 3


@given(
    st.dictionaries(
        st.text("ab\uffff\U00010000", max_size=2) | st.sampled_from(["seq", "time", "v"]),
        st.text()
        | st.none()
        | st.booleans()
        | st.integers(-(2**53) + 1, 2**53 - 1)
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.lists(st.text() | st.just(1.0), max_size=2),
        max_size=4,
    )
)
@pytest.mark.slow
def test_a_record_has_the_bytes_that_the_reference_library_gives(record):
    assert canonical(record) == rfc8785.dumps(record)


def test_every_character_is_written_as_the_reference_library_writes_it():
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x10100)]))
    record = {"b": text, "a": [text], "B": 2**53 - 1, "_": None, "a_": True}
    assert canonical(record) == rfc8785.dumps(record)


@pytest.mark.parametrize("value", [2**53, -(2**53), float("nan"), "\ud800", b"bytes"])
def test_a_value_that_has_no_canonical_form_is_refused(value):
    with pytest.raises(rfc8785.CanonicalizationError):
        canonical({"field": value})
