"""Converts shfmt's syntax tree to that of `tree.py`. An unknown construct becomes unreadable."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.tree import Computed, Node, Part, Text, Word, sequence
from twogate.model import JsonObject

_VARIABLE = re.compile(r"\$(\w+|[-?#$!@*])|\$\{(\w+|[?#@*])(:?[-?][^$`'\"\\(]*)?\}", re.A)
_TRIMMED = re.compile(r"\$\{#?\w+(?:(?::?\+|[#%/^,])[^$`'\"\\(]*|\[(?:\d+|[@*])\])?\}", re.A)
_CALCULATION = re.compile(r"(?>(?:[<>=!]=|[\w\s*/%()<>&|^?:!]|\+(?!\+)|-(?!-)|\$(?=\w))*)", re.A)
_ESCAPES = dict(zip("abefnrtv\\'\"?", "\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|([0-7]{1,3})|(.))", re.S)
_UNSEEN_COMMAND = re.compile(r"[$<>]\(|`")
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
# To bash a carriage return is a letter, and to shfmt a space. So shfmt is given a letter.
CARRIAGE_RETURN = "\U0010ff0d"
_RESTORE = str.maketrans(CARRIAGE_RETURN, "\r")
_MARKS = frozenset(("Redirs", "Negated", "Background"))


def _is_binary(statement: JsonObject) -> bool:
    return bool(statement.get("Cmd", {}).get("Type") == "BinaryCmd")


def _below(value: Any, types: tuple[str, ...]) -> Iterator[JsonObject]:
    """Yield the outermost nodes of these types."""
    if isinstance(value, dict) and value.get("Type") in types:
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _below(child, types)


def _unescape(found: re.Match[str]) -> str:
    if found[4]:
        return _ESCAPES.get(found[4], "\0")
    code = int(found[3], 8) if found[3] else int(found[1] or found[2], 16)
    return chr(code) if code < 128 else "\0"


class Grammar:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self.verbatim: dict[int, int] = {}
        """Where each here-document with a quoted delimiter starts, and where it ends."""

    def statements(self, nodes: list[JsonObject] | None) -> Node:
        return sequence(*map(self._statement, nodes or ()))

    def _text(self, node: JsonObject) -> str:
        span = self._source[node["Pos"]["Offset"] : node["End"]["Offset"]]
        return span.decode(errors="replace").translate(_RESTORE)

    def _statement(self, node: JsonObject) -> Node:
        body = self._command(node["Cmd"]) if "Cmd" in node else tree.Simple(())
        if redirects := tuple(map(self._redirect, node.get("Redirs", ()))):
            if isinstance(body, tree.Simple):
                body = replace(body, redirects=redirects)
            else:
                body = tree.Redirected(body, redirects)
        if node.get("Negated"):
            body = tree.Not(body)
        return tree.Pipeline((body,)) if node.get("Background") else body

    def _command(self, node: JsonObject) -> Node:  # noqa: C901 - one case for each construct
        match node["Type"]:
            case "CallExpr":
                assignments = tuple(map(self._assignment, node.get("Assigns", ())))
                return tree.Simple(tuple(map(self._word, node.get("Args", ()))), assignments)
            case "BinaryCmd":
                return self._binary(node)
            case "Block":
                return self.statements(node.get("Stmts"))
            case "Subshell":
                return tree.Pipeline((self.statements(node.get("Stmts")),))
            case "IfClause":
                return self._if(node)
            case "WhileClause":
                test, body = self.statements(node.get("Cond")), self.statements(node.get("Do"))
                once = tree.If(tree.Not(test) if node.get("Until") else test, body, tree.NOTHING)
                return sequence(tree.Repeat(once), test)
            case "ForClause":
                return self._for(node)
            case "CaseClause":
                return self._case(node)
            case "FuncDecl":
                return tree.Function(node["Name"]["Value"], self._statement(node["Body"]))
            case "TimeClause":
                return self._statement(node["Stmt"]) if "Stmt" in node else tree.NOTHING
            case "TestClause":
                return self._test(node["X"])
            case "DeclClause":
                words = map(self._declared, node.get("Args", ()))
                return tree.Simple(((Text(node["Variant"]["Value"]),), *words))
            case "ArithmCmd":
                return tree.Inspect(((self._arithmetic(node, self._text(node)[2:-2]),),))
        inner = [self._statement(node["Stmt"])] if "Stmt" in node else []
        return sequence(tree.Inspect(((self._computed(node),),)), *inner)

    def _binary(self, node: JsonObject) -> Node:
        # A long list nests to the left, deeper than Python can recurse.
        nodes = [node]
        while _is_binary(inner := nodes[-1]["X"]) and _MARKS.isdisjoint(inner):
            nodes.append(inner["Cmd"])
        return functools.reduce(self._extended, reversed(nodes), self._statement(inner))

    def _extended(self, left: Node, node: JsonObject) -> Node:
        right, joined = self._statement(node["Y"]), _is_binary(node["X"])
        if node["Op"] in ("&&", "||"):
            first = left.links if joined and isinstance(left, tree.Chain) else ((";", left),)
            return tree.Chain((*first, (node["Op"], right)))
        stages = left.stages if joined and isinstance(left, tree.Pipeline) else (left,)
        if node["Op"] == "|&" and isinstance(last := stages[-1], tree.Simple):
            errors = tree.Redirect(">&", (Text("1"),), "2")
            stages = (*stages[:-1], replace(last, redirects=(*last.redirects, errors)))
        return tree.Pipeline((*stages, right))

    def _if(self, node: JsonObject) -> Node:
        then = self.statements(node.get("Then"))
        if "Cond" not in node:
            return then
        otherwise = self._if(node["Else"]) if "Else" in node else tree.NOTHING
        return tree.If(self.statements(node["Cond"]), then, otherwise)

    def _for(self, node: JsonObject) -> Node:
        loop, body = node["Loop"], self.statements(node.get("Do"))
        if loop["Type"] != "WordIter" or node.get("Select"):
            return sequence(tree.Inspect(((self._computed(loop),),)), tree.Repeat(body))
        words = tuple(map(self._word, loop.get("Items", ())))
        every_argument = ((tree.Variable("@", quoted=True),),)
        return tree.For(loop["Name"]["Value"], words if "InPos" in loop else every_argument, body)

    def _case(self, node: JsonObject) -> Node:
        # A branch may fall through to the next, so each one may or may not run.
        branches = (
            tree.If(
                tree.Inspect(tuple(map(self._word, item["Patterns"]))),
                self.statements(item.get("Stmts")),
                tree.NOTHING,
            )
            for item in node.get("Items", ())
        )
        return sequence(tree.Inspect((self._word(node["Word"]),)), *branches)

    def _test(self, node: JsonObject) -> Node:
        if node["Type"] == "Word":
            return tree.Inspect((self._word(node),))
        operator, sides = node.get("Op", ""), [node[side] for side in "XY" if side in node]
        if operator in ("", "!", "&&", "||") or any(side["Type"] != "Word" for side in sides):
            return sequence(*map(self._test, sides))
        words = tuple(map(self._word, sides))
        if operator in (*_COMPARISONS, "-v", "-R"):
            return tree.Inspect(numbers=words)
        if operator.startswith("-") and operator not in ("-n", "-z", "-o", "-t"):
            return tree.Inspect(files=words)
        return tree.Inspect(words)

    def _assignment(self, node: JsonObject) -> tuple[str, Word]:
        name = node["Name"]["Value"]
        if "Index" in node or "Array" in node:
            return name, (self._computed(node),)
        before = (tree.Variable(name, quoted=True),) if node.get("Append") else ()
        return name, (*before, *self._word(node.get("Value", {})))

    def _declared(self, node: JsonObject) -> Word:
        if "Name" not in node:
            return self._word(node["Value"])
        name, value = self._assignment(node)
        # The value is not split into words.
        value = tuple(p if isinstance(p, Text) else replace(p, quoted=True) for p in value)
        return (Text(name), *value) if node.get("Naked") else (Text(f"{name}="), *value)

    def _redirect(self, node: JsonObject) -> tree.Redirect:
        operator, descriptor = node["Op"], node.get("N", {}).get("Value", "")
        if operator not in ("<<", "<<-"):
            return tree.Redirect(operator, self._word(node["Word"]), descriptor)
        body = self._here_document(node)
        return tree.Redirect("<<", _without_tabs(body) if operator == "<<-" else body, descriptor)

    def _here_document(self, node: JsonObject) -> Word:
        parts = node.get("Hdoc", {}).get("Parts", ())
        if re.search(r"['\"\\]", self._text(node["Word"])):
            text = "".join(part.get("Value", "") for part in parts).translate(_RESTORE)
            if parts:
                self.verbatim[node["Hdoc"]["Pos"]["Offset"]] = node["Hdoc"]["End"]["Offset"]
            return (Text(text, quoted=True),)
        body = [piece for part in parts for piece in self._part(part, "$`\\")]
        if parts and re.search(r"\S\\\n|^\\\n", self._text(node["Hdoc"]), re.M):
            # Bash joins such lines before it looks for the end, and shfmt does not.
            why, text = "a continued line in a here-document", self._text(node["Hdoc"])
            lines = (line.lstrip("\t") for line in text.replace("\\\n", "").split("\n")[:-1])
            ends_early = self._text(node["Word"]) in lines
            inner = (tree.Unreadable(f"{why} may end it"),) if ends_early else ()
            body.append(Computed(why, quoted=True, inner=inner))
        return tuple(body)

    def _word(self, node: JsonObject) -> Word:
        parts = (self._part(part, None) for part in node.get("Parts", ()))
        return tree.word_of(piece for part in parts for piece in part)

    def _part(self, node: JsonObject, escapable: str | None) -> Word:
        """Convert part of a word. `escapable` is what a backslash escapes, or None if unquoted."""
        quoted, value = escapable is not None, node.get("Value", "").translate(_RESTORE)
        match node["Type"]:
            case "Lit" if not quoted and _holds_command(value):
                return (self._computed(node),)
            case "Lit":
                return _literal(value, escapable)
            case "SglQuoted":
                text = _ESCAPE.sub(_unescape, value) if node.get("Dollar") else value
                return (self._computed(node) if "\0" in text else Text(text, quoted=True),)
            case "DblQuoted":
                parts = (self._part(part, '$`\\"') for part in node.get("Parts", ()))
                return tuple(piece for part in parts for piece in part) or (Text("", True),)
            case "ParamExp":
                return (self._parameter(node, quoted),)
            case "CmdSubst" | "ProcSubst":
                body, pipe = self._substituted(node, escapable), node.get("Op", "")[:1]
                return (tree.Substitution(body, self._text(node), quoted, pipe),)
            case "ArithmExp" if not node.get("Bracket"):
                return (self._arithmetic(node, self._text(node)[3:-2]),)
        return (self._computed(node),)

    def _substituted(self, node: JsonObject, escapable: str | None = None) -> Node:
        source = self._text(node)
        if node.get("Backquotes") and re.search(r"[\\#'\"]", source):
            # Bash finds the closing backtick and removes escapes first, and parses afterwards.
            inside = source[1:-1]
            escaped = re.escape(escapable or "$`\\")
            body = tree.Source(re.sub(rf"\\([{escaped}])", r"\1", inside))
            if "`" in re.sub(r"\\.", "", inside, flags=re.S):
                return sequence(tree.Unreadable("its backticks are ambiguous"), body)
            return body
        if node.get("TempFile") or node.get("ReplyVar"):
            why = "it has a substitution that runs in the same shell"
            return sequence(tree.Unreadable(why), self.statements(node.get("Stmts")))
        if "<<" in source and any(map(self._may_end_early, _here_documents(node))):
            why = "a line of a here-document may end it, and the substitution too"
            return sequence(tree.Unreadable(why), self.statements(node.get("Stmts")))
        return self.statements(node.get("Stmts"))

    def _may_end_early(self, redirect: JsonObject) -> bool:
        """In a substitution, bash also ends one at a line like `EOF)`, and shfmt does not."""
        end = re.sub(r"['\"\\]", "", self._text(redirect["Word"]))
        lines = (line.lstrip("\t") for line in self._text(redirect["Hdoc"]).split("\n"))
        return any(line.startswith(end) and ")" in line[len(end) :] for line in lines)

    def _parameter(self, node: JsonObject, quoted: bool) -> Part:
        source = self._text(node)
        if found := _VARIABLE.fullmatch(source):
            return tree.Variable(found[1] or found[2], quoted, fallback=bool(found[3]))
        if _TRIMMED.fullmatch(source):
            return Computed(source, quoted and "@" not in source, names=())
        return self._computed(node)

    def _arithmetic(self, node: JsonObject, inside: str) -> Computed:
        if not _CALCULATION.fullmatch(inside) or "<<=" in inside or ">>=" in inside:
            return self._computed(node)
        names = re.findall(r"(?<=\$)\w+|\b[A-Za-z_]\w*", inside)
        return Computed(self._text(node), quoted=True, names=tuple(names))

    def _computed(self, node: JsonObject) -> Computed:
        inner = [*map(self._substituted, _below(list(node.values()), ("CmdSubst", "ProcSubst")))]
        texts = (each.get("Pattern", each) for each in _below(node, ("Lit", "ExtGlob")))
        if any(_holds_command(each.get("Value", "")) for each in texts):
            inner.append(tree.Unreadable("a command stands where the parser sees only text"))
        return Computed(self._text(node), False, tuple(inner))


def _here_documents(value: Any) -> Iterator[JsonObject]:
    """Yield the redirects below a node that have one, less those of inner substitutions."""
    if isinstance(value, dict) and "Hdoc" in value:
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, list) or (isinstance(child, dict) and child.get("Type") != "CmdSubst"):
            yield from _here_documents(child)


def _without_tabs(body: Word) -> Word:
    """Remove the tabs that start the lines of a here-document, as `<<-` does."""
    return tuple(
        replace(part, value=re.sub(r"(?m)^\t+" if at == 0 else r"(?<=\n)\t+", "", part.value))
        if isinstance(part, Text)
        else part
        for at, part in enumerate(body)
    )


def _holds_command(text: str) -> bool:
    return _UNSEEN_COMMAND.search(re.sub(r"\\.", "", text)) is not None


def _literal(value: str, escapable: str | None) -> Word:
    if escapable is not None:
        pattern = rf"\\(?:\n|([{re.escape(escapable)}]))"
        return (Text(re.sub(pattern, r"\1", value), quoted=True),)
    pieces = enumerate(re.split(r"\\(.)", value, flags=re.S))
    return tuple(Text(piece, bool(n % 2)) for n, piece in pieces if piece not in ("", "\n"))
