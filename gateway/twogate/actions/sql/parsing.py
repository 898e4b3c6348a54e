"""Parses one statement with sqlglot, which is lenient, and refuses a doubtful tree."""

import functools
import inspect
import logging
import threading
from itertools import pairwise

import msgspec
from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType

from twogate.actions.limits import WorkLimit
from twogate.actions.sql.lexer import UnreadableError, words
from twogate.formats.text import shorten

KEYWORDS = words(
    "select from join into table union intersect insert update delete create drop alter"
)
"""sqlglot may take one for a name, and then misses what it starts."""
BATCH_WORDS = words(
    """add backup begin break checkpoint close commit continue dbcc deallocate declare deny
    disable dump enable exec execute goto grant kill load merge open print raiserror readtext
    receive reconfigure restore return revert revoke rollback save send set setuser shutdown
    throw truncate updatetext use waitfor writetext"""
)
"""SQL Server needs no semicolon, so what looks like an alias may start another statement."""
_MODIFIERS = frozenset(
    ("only", "lateral", "low_priority", "high_priority", "delayed", "quick", "ignore", "top")
)
"""A grammar that lacks one takes it for the table, and the table for its alias."""
_STEPS_FOR_EACH_TOKEN, _SPARE_STEPS = 5, 20_000

_state = threading.local()
# sqlglot logs each statement that it cannot parse, and the text may hold anything.
logging.getLogger("sqlglot").addFilter(lambda _: getattr(_state, "steps", None) is None)


class Parsed(msgspec.Struct, frozen=True):
    root: exp.Expr
    nodes: list[exp.Expr]
    """Every node, each before those within it."""
    called: list[str]
    """The name of each function that is called, in lower case, with its schema if it has one."""
    dialect: str


class Reader:
    """Parses the statements of one argument, with one limit on the work for them all."""

    def __init__(self, dialect: str, tokens: int) -> None:
        self.dialect = dialect
        self._steps = WorkLimit(_STEPS_FOR_EACH_TOKEN * tokens + _SPARE_STEPS)

    def parse(self, statement: str) -> Parsed:
        """Parse a statement from the lexer. Raises UnreadableError."""
        try:
            return _parse(statement, self.dialect, self.dialect, self._steps)
        except UnreadableError:
            if self.dialect:
                raise
        # The generic grammar lacks `TABLE t` and most operators on JSON, arrays and patterns.
        return _parse(statement, self.dialect, "postgres", self._steps)


@functools.cache
def _counting(parser: type[Parser]) -> type[Parser]:
    """Return a parser that counts its steps, since its backtracking can take exponential time."""
    step = vars(Parser)["_advance"]
    if not inspect.isfunction(step):
        return parser  # sqlglot[c] cannot be subclassed, so only `max_nodes` limits it

    def advance(self: Parser, times: int = 1) -> None:
        if not _state.steps.spend():
            raise UnreadableError("takes too long to parse")
        step(self, times)

    return type(parser.__name__, (parser,), {"_advance": advance})


def _parse(statement: str, dialect: str, grammar_name: str, steps: WorkLimit) -> Parsed:
    if not statement:
        raise UnreadableError("lacks a statement")
    grammar = Dialect.get_or_raise(grammar_name)
    _state.steps = steps
    try:
        tokens = grammar.tokenize(statement)
        if any(token.comments for token in tokens):
            raise UnreadableError("has what may be a comment")
        for token in tokens:
            if token.token_type is TokenType.R_PAREN:
                # Each call then stays as written. sqlglot's own forms drop some arguments.
                token.comments = [exp.SQLGLOT_ANONYMOUS]
        parser = _counting(grammar.parser_class)(dialect=grammar, max_nodes=max(steps.left, 0))
        [root] = parser.parse(tokens, statement)
    except UnreadableError:
        raise
    except Exception as error:  # on odd input sqlglot raises more than its own errors
        near = (
            error.errors[0]["highlight"] if isinstance(error, ParseError) and error.errors else ""
        )
        place = f" near {shorten(near, 40)!r}" if near else ""
        raise UnreadableError(f"could not be parsed{place}") from error
    finally:
        _state.steps = None
    nodes = list(root.dfs()) if root else []
    if root is None or any(isinstance(node, exp.Command) for node in nodes):
        raise UnreadableError(f"has a form of {shorten(tokens[0].text, 40)} that is not understood")
    _check_names(nodes, tokens, dialect)
    _check_nothing_is_lost(root, nodes, tokens)
    special = {*parser.FUNCTION_PARSERS, *parser.NO_PAREN_FUNCTION_PARSERS}
    return Parsed(root, nodes, _called(nodes, tokens, special), dialect)


def _check_names(nodes: list[exp.Expr], tokens: list[Token], dialect: str) -> None:
    named = {
        b.start for a, b in pairwise(tokens) if a.token_type in (TokenType.DOT, TokenType.ALIAS)
    }
    kinds = pairwise(token.token_type for token in tokens)
    if not dialect and (TokenType.IN, TokenType.L_BRACKET) in kinds:
        raise UnreadableError("has brackets after IN, which name a table in SQLite")
    for node in nodes:
        if isinstance(node, exp.Identifier) and not node.quoted:
            is_alias = isinstance(node.parent, exp.Alias | exp.TableAlias) and not isinstance(
                node.parent.parent, exp.CTE
            )
            may_start = is_alias and dialect in ("", "tsql") and node.name.lower() in BATCH_WORDS
            is_modifier = isinstance(node.parent, exp.Table) and node.name.lower() in _MODIFIERS
            is_odd = may_start or is_modifier or node.name.lower() in KEYWORDS
            if dialect == "clickhouse" and node.name.lower() == "table":  # as in system.parts
                is_odd = not isinstance(node.parent, exp.Column)
            if is_odd and node.meta.get("start") not in named:
                raise UnreadableError(f"has {node.name.upper()} where a name is expected")
        elif isinstance(node, exp.Var) and node.name.lower() in ("from", "join", "into"):
            raise UnreadableError(f"has {node.name.upper()} where a name is expected")


def _check_nothing_is_lost(root: exp.Expr, nodes: list[exp.Expr], tokens: list[Token]) -> None:
    """Refuse a tree with fewer queries than the text, as when a clause has replaced another."""
    kinds = [token.token_type for token in tokens]
    written = sum(
        (kind is TokenType.SELECT and before not in (TokenType.DOT, TokenType.ALIAS))
        or (before, kind) == (TokenType.L_PAREN, TokenType.TABLE)
        for before, kind in pairwise([TokenType.SEMICOLON, *kinds])
    )
    parsed = sum(isinstance(node, exp.Select) for node in nodes)
    if parsed < written and not isinstance(root, exp.Grant | exp.Revoke):
        raise UnreadableError("has a subquery that could not be parsed")


def _called(nodes: list[exp.Expr], tokens: list[Token], special: set[str]) -> list[str]:
    """Name the calls from the tokens, since the tree has many shapes for a function's schema."""
    kinds = (exp.Anonymous, exp.AnonymousAggFunc, exp.ParameterizedAgg)
    calls = [node for node in nodes if isinstance(node, kinds)]
    starts = {node.meta.get("start") for node in calls}
    names = {node.name.lower() for node in calls if "start" not in node.meta}
    called = []
    for at, (token, following) in enumerate(pairwise(tokens)):
        name = token.text.lower()
        is_call = token.start in starts or name in names or name.upper() in special
        if is_call and following.token_type is TokenType.L_PAREN:
            if token.token_type is TokenType.IDENTIFIER:
                name = token.text
            has_schema = at > 1 and tokens[at - 1].token_type is TokenType.DOT
            called.append(f"{tokens[at - 2].text.lower()}.{name}" if has_schema else name)
    return [*called, *sorted(names)]
