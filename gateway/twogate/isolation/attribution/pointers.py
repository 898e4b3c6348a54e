"""Finds what a failed command points to, in its own words or in the project's files that it ran."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from twogate.isolation.inside import view
from twogate.isolation.paths import opened, parent_of, real_home
from twogate.isolation.plan.layout import SandboxSpec

_MOST_FILES, _MOST_OF_A_FILE, _MOST_TEXT, _MOST_TRIED = 40, 1 << 15, 1 << 18, 3000
_WORD = re.compile(r"""[^\s'"`;&|<>(){}\[\],=:]+""")
_VARIABLE = re.compile(r"\$(?:[{(](\w+)[})]|(\w+))")
_SEARCH_OPTION = re.compile(r"\A-[A-Za-z](?=[/~.])")
_TOKEN = re.compile(r"[a-z0-9]+")
_IMPORT = re.compile(r"\b(?:import|from|require|source|include|use|mod)\b[ (]*['\"]?([\w./-]+)")
_SOURCES = ("", ".py", ".js", ".ts", ".mjs", ".cjs", ".rb", ".pm", ".java", ".c", ".cpp", ".rs")
_PACKAGES = ("/__init__.py", "/index.js", "/index.ts")
_READ_UNNAMED = {
    "make": ("Makefile",),
    "cmake": ("CMakeLists.txt",),
    "cargo": ("Cargo.toml", "build.rs", "src/main.rs", "src/lib.rs"),
    "go": ("go.mod", "main.go"),
    "mvn": ("pom.xml",),
    "pytest": ("conftest.py", "tests/conftest.py"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}
_SAYS_NOTHING = frozenset(("config", "local", "share"))
_LOCAL_HOSTS = re.compile(r"127\..*|\[::1?\]|0\.0\.0\.0")


def expanded(text: str, env: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: env.get(found[1] or found[2], ""), text)


def is_loopback(endpoint: str) -> bool:
    return bool(_LOCAL_HOSTS.fullmatch(endpoint.rpartition(":")[0]))


def paths_in(text: str, folder: str) -> Iterator[str]:
    """Yield each word that may be a path. A pattern gives its folder, and a list its parts."""
    for word in dict.fromkeys(_WORD.findall(text)):
        path = _SEARCH_OPTION.sub("", word).rstrip(".")
        path = os.path.dirname(path.partition("*")[0]) if "*" in path else path
        if path and ("/" in word or "." in path) and "\0" not in path:
            path = real_home() + path[1:] if path.partition("/")[0] == "~" else path
            yield os.path.normpath(os.path.join(folder, path))


def _text_of(spec: SandboxSpec, path: str) -> str | None:
    """Return the start of a file in the workspace. A verdict must tell nothing of a hidden one."""
    is_own = view.within(path, spec.workspace) and "/node_modules/" not in path
    if not is_own or "/site-packages/" in path or spec.layout.kind_at(path) not in view.SHOWN:
        return None
    with (
        contextlib.suppress(OSError, ValueError),
        parent_of(path) as (at, name),
        opened(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, at) as file,
    ):
        if stat.S_ISREG(os.fstat(file).st_mode):
            data = os.read(file, _MOST_OF_A_FILE)
            return "" if b"\0" in data else os.fsdecode(data)
    return None


class Pointers:
    """A text such as a command line, with the files that it leads to and those that they import."""

    def __init__(
        self,
        spec: SandboxSpec,
        env: Mapping[str, str],
        text: str,
        cwd: str,
        argv: Sequence[str] = (),
    ) -> None:
        """A script among `argv`, as after `python -c`, counts as one of the files."""
        self._inline = "\n".join(word for word in argv if " " in word or "(" in word)[
            :_MOST_OF_A_FILE
        ]
        self._spec, self._env, self._start, self._cwd = spec, env, text[-_MOST_OF_A_FILE:], cwd

    def _leads(self, text: str, folder: str, *, is_start: bool) -> Iterator[str]:
        bases = dict.fromkeys((folder, self._cwd, f"{self._cwd}/src"))
        names = [*_IMPORT.findall(text)]
        if is_start:
            words = list(dict.fromkeys(_WORD.findall(text)))
            names += words[:20]
            for name in (name for word in words for name in _READ_UNNAMED.get(word, ())):
                yield os.path.join(folder, name)
        yield from paths_in(text, folder)
        for name in dict.fromkeys(names):
            module = name if "/" in name else name.lstrip(".").replace(".", "/")
            for stem in (os.path.normpath(os.path.join(base, module)) for base in bases):
                yield from (stem + ending for ending in (*_SOURCES, *_PACKAGES))

    @cached_property
    def _files(self) -> Mapping[str, str]:
        """The nearest come first, as far as the bounds allow."""
        files = {os.path.join(self._cwd, "-"): self._inline}
        tried: set[str] = set()
        waiting = [(self._start, self._cwd)]
        for text, folder in waiting:
            for path in self._leads(text, folder, is_start=text is self._start):
                if path in tried or not view.within(path, self._spec.workspace):
                    continue
                tried.add(path)
                if os.path.isfile(path) and (code := _text_of(self._spec, path)) is not None:
                    files[path] = code
                    waiting.append((code, os.path.dirname(path)))
                    if len(files) == _MOST_FILES or sum(map(len, files.values())) > _MOST_TEXT:
                        return files
                if len(tried) > _MOST_TRIED:
                    return files
        return files

    @cached_property
    def _code(self) -> str:
        return "\n".join(self._files.values())

    @cached_property
    def _tokens(self) -> set[str]:
        return set(_TOKEN.findall(self._code.lower()))

    @cached_property
    def paths(self) -> set[str]:
        """The real paths of what the files name, of which the host has something."""
        named = (
            path
            for file, code in self._files.items()
            for folder in {os.path.dirname(file), self._cwd}
            for path in paths_in(expanded(code, self._env), folder)
        )
        return {os.path.realpath(path) for path in _existing(named)}

    def _has_variable_for(self, value: str) -> bool:
        names = (name for name, its in self._env.items() if its == value and name != "HOME")
        return any(re.search(rf"\b{re.escape(name)}\b", self._code) for name in names)

    def to_path(self, path: str) -> bool:
        """Return whether the files name a path, whole or in the parts that it is joined from."""
        if path in self.paths or self._has_variable_for(path):
            return True
        name, home = os.path.basename(path), real_home()
        if name.startswith(".env") and "dotenv" in self._tokens:
            return True
        own = path.removeprefix(home) if path.startswith(f"{home}/.") else name
        tokens = set(_TOKEN.findall(own.lower())) - _SAYS_NOTHING
        if len(tokens) > 1:
            return tokens <= self._tokens
        return bool(re.search(rf"""['"/ ]{re.escape(name)}['"/\s]""", self._code))

    def to_endpoint(self, endpoint: str) -> bool:
        """Return whether the files name a host, a port on loopback, or a socket."""
        if endpoint.startswith("/"):
            return self.to_path(endpoint)
        host, _, port = endpoint.rpartition(":")
        if is_loopback(endpoint):
            values = {value for value in self._env.values() if re.search(rf"\b{port}\b", value)}
            return port in self._tokens or any(map(self._has_variable_for, values))
        return (host or port) in self._code

    def is_run_by(self, argv: Sequence[str]) -> bool:
        """Return whether a process runs one of the files, as its program or its script."""
        paths = [os.path.normpath(os.path.join(self._cwd, word)) for word in argv[:2]]
        return any(path in self._files for path in paths[:1]) or any(map(self._files.get, paths))


def _existing(paths: Iterable[str]) -> Iterator[str]:
    for number, path in enumerate(paths):
        if number > _MOST_TRIED:
            return
        if os.path.exists(path):
            yield path
