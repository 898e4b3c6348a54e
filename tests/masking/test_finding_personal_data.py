"""What counts as personal data, and what only looks like it."""

import base64
import json
import random

import phonenumbers
import pytest

from twogate.masking import MaskedStream, masked, masked_json, masked_text
from twogate.masking.personal import KINDS
from twogate.masking.truncation import ClippedOutput

CARD = "4111111111111111"
VALUES = {
    "card": [
        *(CARD, "4111 1111 1111 1111", "5555-5555-5555-4444", "2223003122003222"),
        *("378282246310005", "3782 822463 10005", "6011111111111117", "3566002020360505"),
        *("30569309025904", "6205500000000000004", "4111\u00a01111\u00a01111\u00a01111"),
    ],
    "email": [
        *("ann@example.com", "a@b.co", "Ann.Lee+shop@mail.example.co.uk", "o'brien@163.com"),
        *("josé@münchen.de", "ann%40example.com"),
    ],
    "phone": [
        *("+14155552671", "+1 (415) 555-2671", "(415) 555-2671", "415-555-2671", "415.555.2671"),
        *("1-800-356-9377", "+44 20 7946 0958", "+44 (0)20 7946 0958", "+49 30 901820"),
    ],
    "iban": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "BE68 5390 0754 7034"],
    "us_ssn": ["536-90-4399", "123-45-6789"],
}
EACH = [(kind, value) for kind, values in VALUES.items() for value in values]
PLACES = [
    "{}",
    "Use {}.",
    "a,{},b",
    "x={}&y",
    "a\n-{}\n",
    r"a\n{}\n",
    "<b>{}</b>",
    "是{}。",
    "'{}'",
]
IN_CONTEXT = [
    (f"{CARD} {CARD}", "[masked:card] [masked:card]"),
    ("1234 4111 1111 1111 1111 123 12/30", "1234 [masked:card] 123 12/30"),
    (f"order 7 card_id={CARD}", "order 7 card_id=[masked:card]"),
    (f"%B{CARD}^LEE/ANN^3012?;{CARD}=3012?", "%B[masked:card]^LEE/ANN^3012?;[masked:card]=3012?"),
    (f"pay -n{CARD}", "pay -n[masked:card]"),
    (f"paid {CARD}.0", "paid [masked:card].0"),
    ("card number: 4222222222222", "card number: [masked:card]"),
    (f'{{"card": {CARD}, "n": 1}}', '{"card": "[masked:card]", "n": 1}'),
    ("41\x1b[31m1111\x1b[0m1111111111", "[masked:card]"),
    ("BE68 5390 0754 7034 BIC GKCC", "[masked:iban] BIC GKCC"),
    ("+1 415 555 2671 2024", "[masked:phone] 2024"),
    ("Phone: 4155552671, tel. 020 7946 0958", "Phone: [masked:phone], tel. [masked:phone]"),
    ("SSN 536904399, tax_id: 536-90-4399", "SSN [masked:us_ssn], tax_id: [masked:us_ssn]"),
    ("+ann@example.com, mailto:bo@example.org", "+[masked:email], mailto:[masked:email]"),
    ("SSN\t536904399", "SSN\t[masked:us_ssn]"),
    ("ann@example.com:hunter2", "[masked:email]:hunter2"),
]
STAY = [
    *("4111111111111112", "1234567812345670", "9111111111111110", "114-3941689-8772232"),
    *(f"order {CARD}", f"Order #{CARD}", f'"userId": {CARD}', f"ORD-{CARD}", f"cus_{CARD}"),
    *("1700000000004", "1700000000000006", "20240115103008", "2024-01-15 10:30:00 +0100"),
    *(f"0.{CARD}", f"{CARD}.25", f"a{CARD}f", f"{CARD}{CARD}", "490154203237518", "4006381333931"),
    *("41111111-1111-1111-1111-111111111111", "1.2.3+14155552671", "120.0.6099.109"),
    *("10.415.555.2671", "192.168.100.2000", "+1.4142135623", "+2024-01-15 10:30", "4155552671"),
    *("206.768 2823", "+1 015 555 2671"),
    *("order 415-555-2671", "+1 555 123 4567", "536904399", "000-12-3456", "1-536-90-4399"),
    *("DE5137040044053201300", "XX46370400440532013000"),  # with the right check digits
    *("DE89370400440532013001", "react@18.2.0-beta.rc", "icon@2x.png", "getty@tty1.service"),
    *("git@github.com:a/b.git", "https://good.com@evil.com/", "scp a me@host.org:/tmp"),
    *("+@pytest.mark.slow", r"a\n@pytest.fixture", "a@b.dot(c)", "actions/checkout@v4.1"),
]


@pytest.mark.parametrize(("kind", "value"), EACH)
def test_a_value_is_masked_wherever_it_stands_if_its_kind_is_chosen(kind, value):
    for place in PLACES:
        text, shown = place.format(value), place.format(f"[masked:{kind}]")
        assert masked_text(text, frozenset({kind})) == masked_text(text, KINDS) == shown
        assert masked({"a": [text]}, KINDS) == {"a": [shown]}
        assert json.loads(masked_json(json.dumps([text]).encode(), KINDS)) == [shown]
        assert masked_text(text, KINDS - {kind}) == text


@pytest.mark.parametrize(("text", "shown"), IN_CONTEXT)
def test_only_the_value_is_masked(text, shown):
    assert masked_text(text, KINDS) == shown
    assert json.loads(masked_json(json.dumps([text]).encode(), KINDS)) == [shown]


@pytest.mark.parametrize("text", STAY)
def test_look_alikes_stay(text):
    assert masked_text(text, KINDS) == text


def test_many_ids_before_a_value_do_not_change_what_is_masked():
    words = ["order", "Order", "re", "id", "Id", "ID", "s", "card", "Number", "total", "\\n", "é"]
    parts = [*words, *'_ ":=#.,-/[', '\\"', " " * 9, *[CARD] * 5, *(v[1] for v in VALUES.values())]
    ids, choose = f'"order": {CARD}, ' * 20, random.Random(1)
    for _ in range(1000):
        text = "".join(choose.choices(parts, k=choose.randint(2, 8)))
        assert masked_text(ids + text, KINDS) == ids + masked_text(text, KINDS)
    for label in ("card_id", "cardId", "reorder", "PAID", "order" + " " * 10):
        assert masked_text(f"{ids}{label} {CARD}", KINDS) == f"{ids}{label} [masked:card]"


def test_north_american_numbers_are_those_that_the_library_takes():
    choose = random.Random(1)
    for number in (f"+1{choose.randrange(2 * 10**9, 10**10)}" for _ in range(1000)):
        is_valid = phonenumbers.is_valid_number(phonenumbers.parse(number))
        assert (masked_text(number, KINDS) != number) is is_valid, number


def test_a_long_text_with_little_beside_it():
    result = {"text": "a " * 50_000, "order": CARD}
    assert masked(result, KINDS) is result
    assert masked(result | {"pay": int(CARD)}, KINDS) == result | {"pay": "[masked:card]"}


def test_numbers_keys_and_blobs():
    def blob(text):
        return {"uri": "x://a", "blob": base64.b64encode(text.encode()).decode()}

    same = {"order_id": int(CARD), "ids": [CARD], "at": 1700000000004, "ok": True, "none": None}
    given = {"pay": [int(CARD), float(CARD)], "phone": 4155552671, "a@b.co": 1, "c@d.co": 2}
    assert masked(given | same, KINDS) == same | {
        "pay": ["[masked:card]"] * 2,
        "phone": "[masked:phone]",
        "[masked:email]": 1,
        "[masked:email] (4)": 2,
    }
    assert masked(same, KINDS) is same
    rows = [same] * 2000
    long = json.dumps([*rows, {"pay": CARD}]).encode()
    assert json.loads(masked_json(long, KINDS)) == [*rows, {"pay": "[masked:card]"}]
    assert masked(blob(CARD), KINDS) == blob("[masked:card]")
    assert masked([f"\ud800 {CARD}"], KINDS) == ["\ud800 [masked:card]"]


def test_a_number_that_a_shell_has_split_into_words():
    action = {"argv": ["pay", "--to=4111", "1111", "1111", "1111,now", "2024"]}
    shown = ["pay", "--to=[masked:card]", *["[masked:card]"] * 2, "[masked:card],now", "2024"]
    data = json.dumps([action] * 9, separators=(",", ":")).encode()
    assert json.loads(masked_json(data, KINDS)) == [{"argv": shown}] * 9


def test_a_stream_is_masked_however_it_is_split():
    texts = [*(value for _, value in EACH), *STAY, *(t for t, _ in IN_CONTEXT if "\x1b" not in t)]
    text, choose = "\n".join(texts), random.Random(1)
    for most in (1, 3, 9, 200):
        stream, data, shown = MaskedStream(KINDS), text.encode(), b""
        while data:
            size = choose.randint(1, most)
            shown, data = shown + stream.feed(data[:size]), data[size:]
        # A number in JSON gets its quotes only if what follows it has come.
        expected = masked_text(text, KINDS)
        assert (shown + stream.feed(b"")).decode().replace('"', "") == expected.replace('"', "")
    assert MaskedStream(KINDS).feed(b"Name: ") == b"Name: "


def test_a_cut_leaves_no_half():
    clip = ClippedOutput(100)
    clip.add(f"{' ' * 38}{CARD}{' ' * 500}ann.lee@example.com{' ' * 36}".encode())
    assert clip.text().strip() == "[535 bytes of 609 were cut here]"
