"""Splits SQL into statements, and refuses text whose quotes or comments can be read in two ways.

sqlglot reads such text in one way, and a database that reads it in another would run what was
taken for a string or a comment. So sqlglot gets statements with no comment and no escape in them.
"""

import re
from typing import Literal, TypeAlias

import msgspec

Backslashes: TypeAlias = Literal["never", "always", "after E"]

MOST_TOKENS = 20_000
TOO_MANY_TOKENS = f"has more than {MOST_TOKENS:,} tokens"
DEEPEST = 30
UNREAD = "*"
"""Stands for an escape in a string. Where the string names a table, it is then a pattern."""


class UnreadableError(Exception):
    """What the SQL would do cannot be told. The message completes "the SQL …"."""


class _UnclosedQuoteError(UnreadableError):
    pass


class _Syntax(msgspec.Struct, frozen=True):
    """How a dialect quotes and comments. The defaults are for a database that may be any."""

    backslashes: tuple[Backslashes, ...] = ("never", "always", "after E")
    """When one escapes a quote. There are several where that depends on a setting."""
    comments: tuple[str, ...] = ()
    """Which of `#` and `//` start a comment."""
    operators: tuple[str, ...] = ()
    """Which of them never do."""
    dollar_quotes: bool = False
    brackets_quote: bool | None = False
    """None if they may."""
    double_quotes_text: bool = False


_NO_OTHERS = ("#", "//")
_SYNTAX = {
    "": _Syntax(brackets_quote=None),
    "bigquery": _Syntax(("always",), comments=("#",), double_quotes_text=True),
    "clickhouse": _Syntax(("always",)),
    "databricks": _Syntax(("always", "never"), double_quotes_text=True),
    "duckdb": _Syntax(("after E",), operators=_NO_OTHERS, dollar_quotes=True),
    "mysql": _Syntax(("always", "never"), comments=("#",)),
    "oracle": _Syntax(("never",), operators=_NO_OTHERS),
    "postgres": _Syntax(("after E", "always"), operators=_NO_OTHERS, dollar_quotes=True),
    "redshift": _Syntax(operators=_NO_OTHERS),
    "snowflake": _Syntax(("always",), comments=("//",)),
    "sqlite": _Syntax(("never",), brackets_quote=True),
    "trino": _Syntax(("never",)),
    "tsql": _Syntax(("never",), operators=_NO_OTHERS, brackets_quote=True),
}
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n\f]+)
    |(?P<number>0[xX][0-9a-fA-F]+|0[bB][01]+|(?:[0-9][0-9_]*\.?[0-9]*)(?:[eE][-+]?[0-9]+)?)
    |(?P<word>[^\W\d][\w$]*)
    |(?P<other>--|/\*|//|::|.)""",
    re.X | re.S,
)
_QUOTED = {
    (quote, escapes): re.compile(
        rf"{quote}[^{quote}\\]*(?:(?:{quote}{quote}|\\.)[^{quote}\\]*)*{quote}(?!{quote})"
        if escapes
        else rf"{quote}[^{quote}]*(?:{quote}{quote}[^{quote}]*)*{quote}(?!{quote})",
        re.S,
    )
    for quote in "'\"`"
    for escapes in (True, False)
}
_BRACKETED = re.compile(r"\[[^\]]*(?:\]\][^\]]*)*\]?")
_DOLLAR_TAG = re.compile(r"\$(?:[^\W\d]\w*)?\$")
_VARIABLE = re.compile(r"(?:[\w$]|::)*\(?")
_LINE = re.compile(r"[^\n]*")
_ODD_LINE_END = re.compile(r"\r(?!\Z)|[\v\f\x85\u2028\u2029]|\\\r?\Z")
_SYMBOLS = frozenset("!%&()*+,-./:<=>?@[]^{|}~$#") | {"::", "//"}
_DISTANCES = ("<=>", "<#>", "<+>")
"""pgvector's operators, which sqlglot knows less well than their sibling `<->`."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def split_statements(text: str, dialect: str) -> tuple[list[str], int]:
    """Return the statements, made plain, and the number of tokens. Raises UnreadableError."""
    if "\0" in text:
        raise UnreadableError("holds a NUL character")
    ways = _SYNTAX[dialect].backslashes
    lexers = [_Lexer(text, dialect, way) for way in (ways if "\\" in text else ways[:1])]
    readings: list[_Lexer] = []
    for lexer in lexers:
        try:
            readings.append(lexer.read())
        except _UnclosedQuoteError:
            # A database that reads it so runs nothing, unless a statement has ended by then.
            if lexer.statements or (lexer is lexers[-1] and not readings):
                raise
    if any(other.quotes != readings[0].quotes for other in readings):
        raise UnreadableError("has a backslash before a quote, which databases read differently")
    return readings[0].statements, readings[0].tokens


class _Lexer:
    def __init__(self, text: str, dialect: str, backslashes: Backslashes) -> None:
        self._text, self._dialect, self._syntax = text, dialect, _SYNTAX[dialect]
        self._backslashes = backslashes
        self.statements: list[str] = []
        self.quotes: list[int] = []
        """Where each quoted text ends."""
        self._parts: list[str] = []
        self._at = self.tokens = self._depth = self._variable_end = 0
        self._bracket_ends = (0, 0)
        self._after_escapes = False
        self._last_line = text.rstrip().rfind("\n")

    def read(self) -> "_Lexer":
        while found := _TOKEN.match(self._text, self._at):
            start, self._at, token = found.start(), found.end(), found[0]
            if found.lastgroup == "space":
                self._parts.append(" ")
                continue
            self.tokens += 1
            if self.tokens > MOST_TOKENS:
                raise UnreadableError(TOO_MANY_TOKENS)
            if found.lastgroup != "other":
                self._add(self._word(token, is_number=found.lastgroup == "number"))
            elif token == ";":
                self._end_statement()
            elif token in ("--", "/*", *self._syntax.comments):
                self._skip_comment(token, start)
            elif token in ("'", '"', "`"):
                self._quoted(token, start)
            else:
                self._add(self._symbol(token, start))
        self._end_statement()
        return self

    def _add(self, part: str) -> None:
        self._parts.append(part)
        self._after_escapes = False

    def _end_statement(self) -> None:
        if statement := "".join(self._parts).strip():
            self.statements.append(statement)
        self._parts, self._depth = [], 0
        self._after_escapes = False

    def _word(self, word: str, *, is_number: bool) -> str:
        following = self._text[self._at : self._at + 2]
        if is_number and re.match(r"[\w$]", following):
            raise UnreadableError("has a number that runs into a word")  # as in 1e1from
        if not word.isascii() and (word.upper().isascii() or word.lower().isascii()):
            raise UnreadableError("has a word that only looks like ASCII")
        prefix = word.lower() + following
        if re.fullmatch(r"""u&['"]|n?q'.?""", prefix, re.S):
            raise UnreadableError(f"has quotes that start with {word}{following[0]}")
        return word

    def _skip_comment(self, opening: str, start: int) -> None:
        text = self._text
        if opening == "/*":
            if (end := text.find("*/", self._at)) < 0:
                raise UnreadableError("has a comment that is never closed")
            if "/*" in text[start + 1 : end + 1]:
                raise UnreadableError("has a comment inside a comment")
            if re.match(r"""[A-Za-z]?!|\+.*['"`]""", text[self._at : end], re.S):
                raise UnreadableError("has a comment that MySQL would run")
            self._at = end + 2
        else:
            line = _matched(_LINE, text, self._at)
            if _ODD_LINE_END.search(line):
                raise UnreadableError("has a comment whose end databases see differently")
            may_subtract = opening == "--" and self._dialect in ("", "mysql")
            if may_subtract and line[:1] not in " \t\r" and not self._is_at_start():
                raise UnreadableError(
                    "has `--` with no space after it, which is no comment in MySQL"
                )
            self._at += len(line)
        self._check_brackets(start)
        self._parts.append(" ")

    def _is_at_start(self) -> bool:
        if any(part != " " for part in self._parts):
            return False
        self._parts.clear()
        return True

    def _quoted(self, quote: str, start: int) -> None:
        text, is_mysql = self._text, self._dialect == "mysql"
        is_text = quote == "'" or (quote == '"' and (is_mysql or self._syntax.double_quotes_text))
        prefix = self._parts[-1].lower() if self._parts else ""
        # PostgreSQL joins strings on following lines, and the first one's E holds for them all.
        after_e = self._backslashes == "after E" and (prefix == "e" or self._after_escapes)
        escapes = is_text and (self._backslashes == "always" or after_e)
        if not (found := _QUOTED[quote, escapes].match(text, start)):
            if not is_text and text.find("\\", start) >= 0:
                raise UnreadableError("has a backslash in a quoted name")
            raise _UnclosedQuoteError("has a quote that is never closed")
        self._at, body = found.end(), found[0][1:-1]
        if "\\" in body and not is_text:
            raise UnreadableError("has a backslash in a quoted name")
        if prefix in ("r", "br", "rb") and f"\\{quote}" in found[0]:
            raise UnreadableError("has a backslash before a quote in a raw string")
        if self._dialect in ("", "bigquery") and text.startswith(quote * 3, start):
            self._check_triple(quote * 3, start)
        self._check_brackets(start)
        self.quotes.append(self._at)
        if is_text:
            if prefix == "e" and "after E" in self._syntax.backslashes:
                self._parts[-1] = " "
            body = body.replace("\\", UNREAD).replace(quote, UNREAD)
        elif quote == "`" and not self._dialect:
            # The generic dialect has no backticks, and to PostgreSQL they are an operator.
            if not re.fullmatch(r"(?:[\w .]|-(?!-))+", body):
                raise UnreadableError("has symbols between backticks, and no dialect is set")
            quote = '"'
        self._parts.append(f"{quote}{body}{quote}")
        self._after_escapes = escapes

    def _check_triple(self, triple: str, start: int) -> None:
        end = self._text.find(triple, start + 3)
        if end >= 0 and (end + 3 != self._at or self._text[end - 1] == "\\"):
            raise UnreadableError("has triple quotes, which databases read differently")

    def _check_brackets(self, start: int) -> None:
        """Refuse a string or comment that hides the end of what may be a name in brackets."""
        if any(start < end <= self._at for end in self._bracket_ends):
            raise UnreadableError("has `]` in a string or comment after `[`, and no dialect is set")

    def _symbol(self, symbol: str, start: int) -> str:
        text, syntax = self._text, self._syntax
        if symbol not in _SYMBOLS or text.startswith(("{#", "{%", "{{"), start):
            raise UnreadableError(f"has {symbol!a} outside quotes")
        # On the last line, a database that takes it for a comment only runs less.
        if symbol in _NO_OTHERS and symbol not in syntax.operators and start < self._last_line:
            raise UnreadableError(f"has `{symbol}`, which starts a comment in some databases")
        if self._dialect == "postgres" and text.startswith(_DISTANCES, start):
            self._at = start + 3
            return "<->"
        if symbol == "$" and (tag := _DOLLAR_TAG.match(text, start)):
            return self._dollar_quoted(tag[0], start)
        if symbol in "$@:#" and self._dialect in ("", "sqlite") and start >= self._variable_end:
            name = _matched(_VARIABLE, text, self._at)
            self._variable_end = self._at + len(name)
            if name[1:].endswith("("):  # in SQLite it goes on to the next `)`, over any quote
                raise UnreadableError("has a variable with parentheses")
        if symbol == "[" and syntax.brackets_quote:
            return self._bracketed(start)
        if symbol == "[" and syntax.brackets_quote is None:
            self._note_bracket(start)
        self._depth += (symbol in ("(", "[", "{")) - (symbol in (")", "]", "}"))
        if self._depth > DEEPEST:
            raise UnreadableError(f"is nested more than {DEEPEST} deep")
        return symbol

    def _dollar_quoted(self, tag: str, start: int) -> str:
        if not (self._syntax.dollar_quotes or (self._dialect, tag) == ("snowflake", "$$")):
            raise UnreadableError("has dollar quotes, which not every database knows")
        if (end := self._text.find(tag, start + len(tag))) < 0:
            raise UnreadableError("has a quote that is never closed")
        self._at = end + len(tag)
        self.quotes.append(self._at)
        return f" '{UNREAD}' "

    def _bracketed(self, start: int) -> str:
        name = _matched(_BRACKETED, self._text, start)
        if name.find("]") != len(name) - 1:
            raise UnreadableError("has a name in brackets whose end is unclear")
        self._at = start + len(name)
        return name

    def _note_bracket(self, start: int) -> None:
        """Note where a name that starts here would end: in SQLite, and in SQL Server."""
        first, last = self._bracket_ends
        if start >= last:
            last = start + len(_matched(_BRACKETED, self._text, start))
        if start >= first:
            first = self._text.find("]", start) + 1 or last
        self._bracket_ends = (first, last)


def _matched(pattern: re.Pattern[str], text: str, at: int) -> str:
    found = pattern.match(text, at)
    return found[0] if found else ""
