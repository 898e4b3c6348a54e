"""What the actions of SQL cost, beside sqlglot's own parse of the same text."""

import sys
import time

import sqlglot

from twogate.actions.sql.statements import sql_actions

QUERY = (
    "SELECT u.name, date_trunc('month', o.day), sum(o.total) FROM orders o "
    "JOIN users u ON u.id = o.user_id WHERE o.status = 'paid' GROUP BY 1, 2"
)
TARGET = 3.0


def milliseconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return (time.process_time() - start) * 1000


def main():
    worst = 0.0
    for count, turns in ((1, 201), (30, 11), (300, 5)):
        text = " UNION ALL ".join([QUERY] * count)
        assert sql_actions([text], "postgres")[0].facts["read_only"]
        pairs = [
            (
                milliseconds(sql_actions, [text], "postgres"),
                milliseconds(sqlglot.parse, text, "postgres"),
            )
            for _ in range(turns)
        ]
        ours, theirs = (sorted(times)[turns // 2] for times in zip(*pairs, strict=True))
        worst = max(worst, ours / theirs)
        print(f"{len(text):,} characters: {ours:.1f} ms, {ours / theirs:.1f} times the parse")
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
