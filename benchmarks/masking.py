"""What masking costs, and what it takes for a secret or for personal data in ordinary code.

The corpus is the standard library and the installed packages. `--show` lists the hits.
"""

import base64
import collections
import json
import os
import random
import sys
import sysconfig
import time
import uuid
from pathlib import Path

from twogate.masking import masked, without_personal_data
from twogate.masking.finder import current, learn
from twogate.masking.personal import KINDS, finder_of

MB = 1_000_000
CARD = frozenset({"card"})


def sources():
    tops = {sysconfig.get_path(name) for name in ("stdlib", "purelib")}
    return sorted({path for top in tops for path in Path(top).rglob("*.py") if path.is_file()})


def scan_corpus():
    """Print what each finder takes and how long it needs. Return code in which there is none."""
    finders = {"secrets": current(), "personal data": finder_of(KINDS)}
    hits = {name: collections.Counter() for name in finders}
    files, seconds = collections.Counter(), collections.Counter()
    lines, clean, paths = 0, bytearray(), sources()
    for path in paths:
        data, is_clean = path.read_bytes(), True
        lines += data.count(b"\n")
        for name, finder in finders.items():
            start = time.process_time()
            spans = finder.spans(data)
            seconds[name] += time.process_time() - start
            hits[name].update(span.name for span in spans)
            files[name] += bool(spans)
            is_clean = is_clean and not spans
            for span in spans if "--show" in sys.argv else ():
                where = "/".join(path.parts[-3:])
                print(span.name, where, data[max(0, span.start - 25) : span.end][:90])
        if is_clean and len(clean) < 8 * MB:
            clean += data
    print(f"{len(paths):,} files, {lines:,} lines")
    for name, found in hits.items():
        print(f"{name}: {found.total()} masks in {files[name]} files, {seconds[name]:.2f} s")
        print(f"  {dict(found)}")
    print(f"ratio: {seconds['personal data'] / seconds['secrets']:.2f}")
    return clean.decode(errors="ignore")


def milliseconds(*works):
    """Return the median of each, timed in turns."""
    times = [[] for _ in works]
    for _ in range(5):
        for work, taken in zip(works, times, strict=True):
            start = time.process_time()
            work()
            taken.append(time.process_time() - start)
    return [sorted(taken)[2] * 1000 for taken in times]


def compare(name, for_secrets, for_personal):
    secrets, card, every = milliseconds(
        lambda: masked(for_secrets),
        lambda: without_personal_data(for_personal, CARD),
        lambda: without_personal_data(for_personal, KINDS),
    )
    print(
        f"{name}: secrets {secrets:.3f} ms, card {card:.3f} ms ({card / secrets:.2f}),"
        f" all kinds {every:.3f} ms ({every / secrets:.2f})"
    )


def as_result(text):
    return {"content": [{"type": "text", "text": text}]}


def orders(choose, count):
    return [
        {
            "order": f"{choose.randrange(10**15, 10**16)}",
            "id": str(uuid.UUID(int=choose.getrandbits(128))),
            "commit": f"{choose.getrandbits(160):040x}",
            "at": 1_700_000_000_000 + choose.randrange(10**10),
            "version": f"{choose.randrange(9)}.{choose.randrange(40)}.{choose.randrange(900)}",
            "price": choose.random() * 100,
        }
        for _ in range(count)
    ]


def personal_values(choose):
    from stdnum import iban, luhn

    def digits(count):
        return f"{choose.randrange(10**count):0{count}}"

    card, account = f"4{digits(14)}", digits(18)
    return (
        card + luhn.calc_check_digit(card),
        f"ann{digits(6)}@example.com",
        f"+1 415 555 {digits(4)}",
        f"DE{iban.calc_check_digits(f'DE00{account}')}{account}",
        f"536-90-{digits(3)}1",
    )


def main():
    learn((f"TOKEN_{n}", base64.b64encode(os.urandom(30))) for n in range(20))
    code, choose = scan_corpus(), random.Random(1)
    rows = orders(choose, 5000)
    alike = {
        "source code, 1 KB": as_result(code[:1000]),
        "source code, 1 MB": as_result(code[:MB]),
        "source code, 4 MB": as_result(code[: 4 * MB]),
        "base64, 1 MB": as_result(base64.b64encode(os.urandom(MB * 3 // 4)).decode()),
        "5,000 orders, structured": {"structuredContent": rows},
        "5,000 orders, as text": as_result(json.dumps(rows)),
        "the same, under the key ref": as_result(json.dumps(rows).replace('"order"', '"ref"')),
    }
    for name, result in alike.items():
        compare(name, result, result)
    tokens = (f"ghp_{choose.getrandbits(144):036x}" for _ in range(2500))
    values = (value for _ in range(500) for value in personal_values(choose))
    compare("2,500 values to mask", as_result(", ".join(tokens)), as_result(", ".join(values)))
    near_secrets = " eyJaaaaaaaaaaaaaaaaaaaaaaaa http://a:pass@b sk-aaaaaaaaaaaaaaaaaaa" * 2000
    near_personal = " 4111111111111112 a@2x.png +1 555 123 4567 DE89370400440532013001  " * 2000
    compare("near misses, 134 KB", as_result(near_secrets), as_result(near_personal))
    bare = " ".join(row["order"] for row in orders(choose, 20_000))
    print(f"of 20,000 random 16-digit numbers, masked: {len(finder_of(CARD).spans(bare.encode()))}")
    print(f"of the orders, masked: {len(finder_of(KINDS).spans(json.dumps(rows).encode()))}")


if __name__ == "__main__":
    main()
