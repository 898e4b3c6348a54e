"""What a request's GraphQL is taken to do."""

import json

import pytest

from twogate.credentials.graphql import UNREADABLE, operations

JSON, FORM = "application/json; charset=utf-8", "application/x-www-form-urlencoded"
TWO = "query A { a } mutation B { b }"


def read(given, query="", kind=JSON, path="/graphql"):
    body = given if isinstance(given, bytes) else json.dumps(given).encode()
    return operations(path, query, kind, body)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"query": "{ b a { c } }", "variables": {}}, [("query", ("a", "b"))]),
        ({"query": "# query\nmutation { safe: drop }"}, [("mutation", ("drop",))]),
        (
            {"query": "mutation { ...F ... on M { b } } fragment F on M { a ...F }"},
            [("mutation", ("a", "b"))],
        ),
        ({"query": TWO, "operationName": "A"}, [("query", ("a",))]),
        ({"query": TWO, "operationName": "B"}, [("mutation", ("b",))]),
        ({"query": TWO}, [("query", ("a",)), ("mutation", ("b",))]),
        ([{"query": "{a}"}, {"query": "mutation{b}"}], [("query", ("a",)), ("mutation", ("b",))]),
    ],
)
def test_operations_and_their_fields(given, expected):
    assert read(given) == expected


def test_the_other_ways_to_send_one():
    mutation = [("mutation", ("a",))]
    assert read(b"", query="query=mutation%7Ba%7D") == mutation
    assert read(b"query=mutation+%7Ba%7D", kind=FORM) == mutation
    assert read(b"mutation {a}", kind="application/graphql") == mutation
    assert read({"query": "mutation{a}"}, kind=FORM) == mutation
    assert read({"query": "is:open"}, path="/search") == []


@pytest.mark.parametrize(
    ("given", "more"),
    [
        (b'{"query": "mutation{a}", "query": "{a}"}', {}),
        ({"query": "{a}", "Query": "mutation{a}"}, {}),
        ({"query": "{a}"}, {"query": "query=mutation%7Ba%7D"}),
        ({"query": "{a} #&query=mutation{a}&"}, {"kind": FORM}),
        ({"query": "{a}"}, {"kind": "application/json; charset=utf-7"}),
        ({"query": "{a}", "extensions": {"persistedQuery": {}}}, {}),
        ({"query": "{ ...Missing }"}, {}),
        ({"query": "{a" * 5000}, {}),
        ({"id": "stored"}, {}),
        ([], {}),
        (b"\xff", {}),
    ],
)
def test_what_cannot_be_read_is_no_read(given, more):
    assert read(given, **more) == [UNREADABLE]
