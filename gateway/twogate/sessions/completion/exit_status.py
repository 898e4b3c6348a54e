"""Works out what the exit status 0 of a command proves. In doubt, it proves nothing."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from twogate.actions.shell.programs.launchers import proven_command
from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.parser import Parser

Words = tuple[str, ...]

_BACKGROUND = re.compile(r"(?<![&<>|])&(?![&>])")
_PYTHON = re.compile(r"python[\d.]*|py")
_SHELLS = ("sh", "bash", "dash", "zsh")
# After one of these, a name or an exit status may not mean what it seems to.
_REDEFINING = ("exit", "return", "exec", "trap", "alias", "eval", "hash", "enable", "builtin")
_STRICTNESS = re.compile(r"-[euxo]+|pipefail|errexit|nounset|xtrace")
_PRINTERS = ("echo", "printf", "cat", "head", "tail", "grep", "true", "cd")
_PROJECT_RUNNER = re.compile(
    r"(?:python[\d.]*|py)(?: -[3BEIOsu]+| -[WX] ?\S+)* -m"
    r"|(?:uv|poetry|pipenv|pdm|hatch) run"
    r"(?: --(?:with|extra|group|python)[ =]\S+| --(?:frozen|locked|no-sync|all-extras)| -q)*"
    r"|(?:bundle|pnpm|npm|yarn) exec|npx(?: -y| --yes)?|coverage run(?: --\S+)* -m"
)
_IDLE = re.compile(
    r"-[qv]*(?:h|V+)|-\?|-(?:help|version|list)(?:=.*)?|-D(?:skipTests|maven\.test\.skip).*"
    r"|--(?:help|version|co|collect-?only|fixtures|fixtures-per-test|funcargs|markers|cache-show"
    r"|setup-(?:plan|only)|list|list-?[tT]ests|show-?[cC]onfig|show-settings|show-files|no-run"
    r"|notest|dry-run|just-print|ignore-errors|exit-zero|if-present|passWithNoTests)(?:=.*)?"
)
"""Options with which a tool checks nothing, or cannot fail."""
_SETTING = re.compile(r"(?:[A-Z]\w*|(?:-o|--override-ini=)?addopts)=(.*)", re.S)
_IDLE_FOR = {
    "make": re.compile(r"-[a-z]*[niqtv][a-z]*|--(?:touch|question|recon)"),
    "go": re.compile("-[cn]"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "jest", "vitest", "tsc"), re.compile("-v")),
}


@dataclass(frozen=True)
class Run:
    """A program that ran to its end and succeeded."""

    words: Words
    variables: Words = ()
    """The words in the values that the command gave to variables, which may hold options."""
    last: bool = True
    """Nothing after it in the command could have written a file."""

    def starts_with(self, wanted: Words) -> bool:
        """Whether it runs this command, perhaps through a launcher, and really checks something."""
        for words in _without_launchers(self.words):
            if wanted[0] in (words[0], _name(words[0])) and words[1 : len(wanted)] == wanted[1:]:
                own = _IDLE_FOR.get(_name(words[0]), _IDLE)
                others = {*self.words, *self.variables}.difference(wanted)
                for setting in filter(None, map(_SETTING.fullmatch, list(others))):
                    others.update(setting[1].split())
                return not any(_IDLE.fullmatch(word) or own.fullmatch(word) for word in others)
        return False


_THE_SHELL = Run(("",))
"""Stands for a redirection or a substitution that may write a file."""


class Proof(msgspec.Struct, frozen=True):
    """The programs that must have succeeded if a command did, and all that it may start."""

    runs: tuple[Run, ...] = ()
    programs: tuple[Run, ...] | None = None
    """All that the command may start, less those that only print. None if that is not known."""

    def is_only(self, commands: Sequence[Words]) -> bool:
        """Whether the command does nothing but run some of these."""
        return bool(self.programs) and all(
            any(map(program.starts_with, commands)) for program in self.programs or ()
        )


class _UnclearError(Exception):
    pass


def proof_of(command: str) -> Proof:
    """Parse a command, and return what its success would prove."""
    reader = _Reader()
    try:
        runs = reader.script(command)
    except (_UnclearError, RecursionError):
        return Proof()
    return Proof(tuple(runs), tuple(reader.programs))


class _Reader:
    def __init__(self) -> None:
        self.programs: list[Run] = []
        self._parser, self._variables = Parser(), list[str]()
        self._pipefail = self._has_background = False

    def script(self, text: str) -> list[Run]:
        return self._proven(self._parsed(text), certain=True)

    def _parsed(self, text: str) -> tree.Node:
        # The tree does not tell a subshell from a background job.
        self._has_background |= bool(_BACKGROUND.search(re.sub(r"\\.", "x", text)))
        return self._parser.parse(text)

    def _proven(self, node: tree.Node, certain: bool = False) -> list[Run]:
        """Return the runs that this node's success proves.

        `certain` says that the node runs in the script's own shell, whatever came before.
        """
        match node:
            case tree.Simple():
                return self._simple(node, certain)
            case tree.Chain(links):
                return self._chain(links, certain)
            case tree.Pipeline(stages):
                if len(stages) > 1 and self._pipefail:
                    runs = self._chain(tuple(("&&", stage) for stage in stages), False)
                else:
                    runs = [self._proven(stage) for stage in stages][-1]
                return [] if len(stages) == 1 and self._has_background else runs
            case tree.Redirected(body, redirects):
                before = len(self.programs)
                runs = self._proven(body, certain)
                if len(self.programs) == before and any(map(_writes, redirects)):
                    self.programs.append(_THE_SHELL)
                return runs
        raise _UnclearError

    def _chain(self, links: tuple[tuple[str, tree.Node], ...], certain: bool) -> list[Run]:
        runs: list[Run] = []
        for operator, node in links:
            before = len(self.programs)
            own = self._proven(node, certain and operator == ";")
            if len(self.programs) > before:
                runs = [replace(run, last=False) for run in runs]
            runs = {"&&": runs + own, "||": []}.get(operator, own)
        return runs

    def _simple(self, node: tree.Simple, certain: bool) -> list[Run]:
        texts = [_literal(word) for word in node.words]
        words = tuple(text or "" for text in texts)
        for _, value in node.assignments:
            self._variables += (_literal(value) or "").split()
        writes = any(map(_writes, node.redirects))
        values = (*(value for _, value in node.assignments), *(r.target for r in node.redirects))
        if not words or words[0] in ("set", "export"):
            values += node.words
            if writes:
                self.programs.append(_THE_SHELL)
        if any(isinstance(part, tree.Substitution) for value in values for part in value):
            self.programs.append(_THE_SHELL)
        if not words:
            return []
        if not words[0] or words[0] in _REDEFINING:
            raise _UnclearError
        if words[0] == "set":
            if not all(map(_STRICTNESS.fullmatch, words[1:])):
                raise _UnclearError
            self._pipefail |= certain and "pipefail" in words
            return []
        if words[0] == "export":
            self._variables += " ".join(words[1:]).replace("=", " ").split()
            return []
        if _name(words[0]) in _SHELLS and len(words) == 3 and words[1] in ("-c", "-lc", "-ec"):
            outer, self._pipefail = self._pipefail, False
            script = tree.Redirected(self._parsed(words[2]), node.redirects)
            runs, self._pipefail = self._proven(script, certain=True), outer
            return runs
        run = Run(words, tuple(self._variables))
        if writes or None in texts or words[0] not in _PRINTERS:
            self.programs.append(run)
        return [] if None in texts else [run]


def _writes(redirect: tree.Redirect) -> bool:
    target = _literal(redirect.target) or ""
    is_descriptor = redirect.operator == ">&" and (target.isdigit() or target == "-")
    return ">" in redirect.operator and not is_descriptor and target != "/dev/null"


def _literal(word: tree.Word) -> str | None:
    texts = [part.value for part in word if isinstance(part, tree.Text)]
    return "".join(texts) if len(texts) == len(word) else None


def _name(program: str) -> str:
    """Return the bare name of an installed program, and the path of any other file."""
    folder, name = posixpath.split(program)
    return name if posixpath.basename(folder) in ("bin", ".bin") else program


def _without_launchers(words: Words) -> Iterator[Words]:
    while words:
        yield words
        if _PYTHON.fullmatch(_name(words[0])):
            yield ("python", *words[1:])
        plain = [re.sub(r"\s", "_", word) for word in (_name(words[0]), *words[1:])]
        found = re.match(rf"(?:{_PROJECT_RUNNER.pattern}) ", " ".join(plain))
        words = words[found[0].count(" ") :] if found else proven_command(plain[0], words[1:])
