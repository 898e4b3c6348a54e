"""Reads the GraphQL operations in a request, as its server will. It does no I/O."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from graphql import GraphQLError, parse
from graphql.language import ast

_KEYS = frozenset(("query", "operationName", "variables", "extensions"))
_ENDPOINT = re.compile(r"(/(api|admin|v\d+|\d{4}-\d\d))*/graphql(\.json)?(/v\d+)?")
_MOST_TOKENS, _MOST_IN_BATCH = 50_000, 100


class Operation(NamedTuple):
    type: str
    fields: tuple[str, ...]
    """The top-level fields by their own names, whatever aliases and fragments they stand in."""


UNREADABLE = Operation("unknown", ("*",))


def is_endpoint(path: str) -> bool:
    """Whether this path can only be GraphQL's. Elsewhere, a POST of a query may do anything."""
    return bool(_ENDPOINT.fullmatch(path))


def operations(path: str, query: str, content_type: str, body: bytes | None) -> list[Operation]:
    """Return a request's operations, or none if it is not GraphQL. No `body` is one unread."""
    try:
        return list(dict.fromkeys(_read(query, content_type.lower(), body)))
    except (ValueError, GraphQLError, RecursionError):
        is_meant = re.search(r"/graphql(\.\w+|/v\d+|;.*)?\Z", path, re.I)
        is_named = re.search(rb'"query"\s*:\s*"\s*mutation\b', body or b"")
        return [UNREADABLE] if is_meant or is_named or "graphql" in content_type.lower() else []


def _read(query: str, content_type: str, body: bytes | None) -> Iterator[Operation]:
    # Servers differ on whether the URL or the body counts.
    if body is None or (body and query) or re.search(r"charset=(?!\"?utf-?8)", content_type):
        raise ValueError
    text, kind = body.decode(), content_type.partition(";")[0].strip()
    given: Any
    if not body:
        given = _form(query)
    elif kind == "application/graphql":
        given = {"query": text}
    elif text.lstrip().startswith(("{", "[")):
        # Unless it is declared as JSON, a server may find a form's field inside one of its strings.
        if kind != "application/json" and re.search(r"[&;][^&;=\s]*=|^multipart", kind + text):
            raise ValueError
        given = json.loads(text, object_pairs_hook=_unique)
    elif kind == "application/x-www-form-urlencoded":
        given = _form(text)
    else:
        raise ValueError
    batch = given if isinstance(given, list) else [given]
    if not 0 < len(batch) <= _MOST_IN_BATCH:
        raise ValueError
    for each in batch:
        yield from _of_one(each)


def _form(text: str) -> dict[str, Any]:
    if ";" in text:
        raise ValueError
    return _unique(parse_qsl(text, keep_blank_values=True, errors="strict"))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found


def _of_one(given: Any) -> Iterator[Operation]:
    if not (isinstance(given, dict) and given.keys() <= _KEYS):
        raise ValueError
    source, name = given.get("query"), given.get("operationName")
    # A server may run the stored query, and only some end a comment at a lone carriage return.
    if not isinstance(source, str) or "persisted" in str(given.get("extensions")).lower():
        raise ValueError
    if re.search(r"\r(?!\n)", source):
        raise ValueError
    definitions = parse(source, no_location=True, max_tokens=_MOST_TOKENS).definitions
    fragments = _unique(
        [(d.name.value, d) for d in definitions if isinstance(d, ast.FragmentDefinitionNode)]
    )
    found = [each for each in definitions if isinstance(each, ast.OperationDefinitionNode)]
    chosen = [each for each in found if each.name and each.name.value == name] or found
    if not chosen:
        raise ValueError
    for operation in chosen:
        fields = _fields(operation.selection_set, fragments, set())
        if not (names := tuple(sorted(set(fields)))):
            raise ValueError
        yield Operation(operation.operation.value, names)


def _fields(
    selections: ast.SelectionSetNode, fragments: dict[str, Any], seen: set[str]
) -> Iterator[str]:
    for selection in selections.selections:
        if isinstance(selection, ast.FieldNode):
            yield selection.name.value
        elif isinstance(selection, ast.InlineFragmentNode):
            yield from _fields(selection.selection_set, fragments, seen)
        elif isinstance(selection, ast.FragmentSpreadNode) and selection.name.value not in seen:
            seen.add(name := selection.name.value)
            if name not in fragments:
                raise ValueError
            yield from _fields(fragments[name].selection_set, fragments, seen)
