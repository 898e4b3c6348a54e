"""The facts that a command's actions carry."""

import random
import subprocess

import pytest

from support.harness import needs
from support.shell import CASES, REAL_COMMANDS, Project, lines
from twogate.actions.shell.command import command_actions
from twogate.actions.shell.syntax import parser
from twogate.actions.shell.syntax.parser import Parser
from twogate.actions.shell.syntax.plain import parse_plain
from twogate.errors import GatewayError, InputError


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


def summary(project, command):
    def brief(action):
        if action["kind"] == "exec":
            return " ".join(action["argv"])
        if action["kind"] == "connect":
            return f"connect {action['host']}:{action['port']}"
        flags = [flag for flag in ("recursive", "removes") if action.get(flag)]
        return " ".join([action["kind"], action.get("path", ""), *flags]).strip()

    found = (brief(action).replace(f"{project.ws}/", "") for action in project.actions(command))
    return [text.replace(str(project.ws), ".") for text in dict.fromkeys(found)]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("CI=1 timeout 60 nice npm test", ["npm test"]),
        ("cd src && npm install", ["read src", "npm install"]),
        ("bash -lc 'npm test'", ["npm test"]),
        ("sudo -u x make", ["sudo -u x make", "make"]),
        ("/usr/bin/make; src/./make", ["make", "src/make"]),
        ("PATH=bin make", ["opaque", "$PATH/make"]),
        ("export NODE_OPTIONS=-r; npm test", ["opaque", "npm test"]),
        ("env BASH_ENV=x npm test", ["opaque", "npm test"]),
        ("npm test $X", ["opaque", "npm test $X"]),
        ("xargs npm test", ["npm test {}", "opaque"]),
        ("npm --cache test install", ["npm --cache test install", "opaque", "npm install"]),
        ("uv run --frozen -m pytest", ["uv run --frozen -m pytest", "python -m pytest"]),
        ("cp README.md src", ["cp README.md src", "read README.md", "write src/README.md"]),
        (
            "mv src old",
            ["mv src old", "read src", "write src recursive removes", "write old recursive"],
        ),
        ("chmod -R -x src", ["chmod -R -x src", "write src recursive"]),
        ("rm --rec src", ["rm --rec src", "write src recursive removes"]),
        ("tar xzf a.tgz -C src", ["tar xzf a.tgz -C src", "read a.tgz", "write src recursive"]),
        ("curl -o a A.test:81", ["curl -o a A.test:81", "write a", "connect a.test:81"]),
        ("curl 'http://a.test\\@b.test'", ["curl http://a.test\\@b.test", "opaque"]),
        ("ssh -p 2 me@a.test ls", ["ssh -p 2 me@a.test ls", "connect a.test:2"]),
        (
            "git clone me@a.test:b/c.git",
            ["git clone me@a.test:b/c.git", "read .", "connect a.test:22", "write c recursive"],
        ),
        ("cat /proc/self/cwd/x", ["cat /proc/self/cwd/x", "opaque"]),
        ("# nothing", [":"]),
    ],
)
def test_actions(project, command, expected):
    assert summary(project, command) == expected


def test_an_exec_has_these_facts(project):
    assert project.actions("cd src && git -C .. log -1", "exec") == [
        {
            "kind": "exec",
            "program": "git",
            "argv": ["git", "-C", "..", "log", "-1"],
            "cwd": f"{project.ws}/src",
            "subcommand": "log",
            "args": ["-1"],
            "read_only": True,
            "fed_by": [],
        }
    ]


@pytest.mark.parametrize(
    ("command", "subcommand", "args"),
    [
        ("python3 -um pip install -r x", "pip", ["install", "-r", "x"]),
        ("python3 run.py -m pip", None, ["run.py", "-m", "pip"]),
        ("npm --prefix web run build", "run", ["build"]),
        ("docker -H x ps -a", "ps", ["-a"]),
        ("npm isnt x", "install", ["x"]),
        ("npm installCiTest", "install-ci-test", []),
        ("gem pu x", "push", ["x"]),
    ],
)
def test_subcommands(project, command, subcommand, args):
    [action] = project.actions(command, "exec")
    assert (action["subcommand"], action["args"]) == (subcommand, args)


@pytest.mark.parametrize(
    ("words", "branches", "force"),
    [
        ("origin main", ["main"], False),
        ("origin +fix:refs/heads/main dev", ["main", "dev"], True),
        ("origin :main", ["main"], False),
        ("--force --no-force origin fix:heads/main", ["main"], False),
        ("--force-w", ["*"], True),
        ("origin HEAD", ["*"], False),
        ('origin "$B"', ["*"], False),
        ("--all origin", ["*"], False),
        ("--tags origin", [], False),
    ],
)
def test_a_push_names_its_branches(project, words, branches, force):
    [action] = project.actions(f"git push {words}", "exec")
    assert (action["branches"], action["force"]) == (branches, force)


def test_in_an_unknown_folder_only_absolute_paths_resolve(project):
    def kinds(command):
        return [action.kind for action in command_actions(command, project.paths, None)]

    assert kinds("cat README.md") == ["exec", "opaque"]
    assert kinds(f"cd {project.ws} && cat README.md") == ["read", "exec", "read"]
    assert command_actions("cat .env", project.paths, None)[-1].facts["secret"]


def test_a_program_in_the_workspace_is_not_trusted_to_only_read(project, monkeypatch):
    (project.ws / "src/ls").touch()
    monkeypatch.setenv("PATH", f"{project.ws}/src:/usr/bin")
    found = project.actions("ls; cat", "exec")
    assert [action["read_only"] for action in found] == [False, True]


def test_a_glob_for_a_secret_that_is_not_there_yet_is_opaque(project):
    (project.ws / ".env").unlink()
    assert project.actions("cat .en*", "opaque")
    assert not project.actions("cat READ* src/*", "opaque")


@pytest.mark.parametrize(
    "command", ["cat many/*/*", "rm many/*/*", 'for f in many/*/*; do wc "$f"; done']
)
@pytest.mark.slow
def test_thousands_of_files_are_each_an_action(project, command):
    for number in range(2000):
        (project.ws / f"many/{number % 500}").mkdir(parents=True, exist_ok=True)
        (project.ws / f"many/{number % 500}/{number}.txt").touch()
    (project.ws / "many/77/key.pem").touch()
    (project.ws / "many/78/out").symlink_to(project.home / "other/x")
    actions = project.actions(command)
    assert len({action["path"] for action in actions if "path" in action}) == 2002
    assert [a["path"] for a in actions if a.get("secret")] == [f"{project.ws}/many/77/key.pem"]
    outside = [a["path"] for a in actions if a.get("in_workspace") is False]
    assert outside == [f"{project.home}/other/x"]
    assert not [action for action in actions if action["kind"] == "opaque"]


MONSTERS = {
    "substitutions": "echo " + "$(echo " * 3000 + ")" * 3000,
    "subshells": "( " * 100 + "ls" + " )" * 100,
    "braces": "cat " + "{a,b}" * 60,
    "range": "cat {1..999999999}",
    "eval": "eval " * 500 + "ls",
    "wrappers": "nice " * 5000 + "ls",
    "doubling": "a=xx; " + "a=$a$a; " * 80 + "cat $a",
    "loops": "for a in {1..99}; do " * 8 + "cat $a" + "; done" * 8,
    "functions": "".join(f"f{n}() {{ f{n + 1}; f{n + 1}; }}; " for n in range(40)) + "f0",
    "folders": "".join(f"cd d{n}; " for n in range(300)) + "ls",
    "long path": "cat " + "a/" * 50_000,
    "surrogate": "cat \ud800",
    "hosts": "curl h{1..30000}.test",
}


@pytest.mark.parametrize("name", MONSTERS)
@pytest.mark.slow
def test_what_is_too_much_to_follow_is_opaque(project, name):
    actions = project.actions(MONSTERS[name])
    assert len(actions) < 1000
    assert any(action["kind"] == "opaque" for action in actions)


def test_nul_is_refused(project):
    with pytest.raises(InputError, match="NUL"):
        project.actions("ls\0")


def test_without_its_parser_the_gateway_fails_and_does_not_guess(project, monkeypatch):
    monkeypatch.setattr(parser, "_shfmt_path", lambda: str(project.ws / "absent"))
    with pytest.raises(GatewayError, match="shfmt"):
        project.actions("echo $(ls)")


@pytest.mark.slow
def test_the_shortcut_parses_as_shfmt_does():
    chance = random.Random(4)
    pieces = [*"ab  ;|&<>\n'\"\\#=2{}[]!~*", " && ", " || ", "if", "2>&1", " c ", "é", "\xa0"]
    commands = [case["command"] for case in CASES if "\r" not in case["command"]]
    commands += ["".join(chance.choices(pieces, k=chance.randint(1, 9))) for _ in range(2500)]
    if REAL_COMMANDS.exists():
        commands += [line["command"] for line in lines(REAL_COMMANDS)[::4]]
    taken = {command: tree for command in commands if (tree := parse_plain(command))}
    assert len(taken) > 500
    assert [c for c, tree in taken.items() if tree != Parser().parse_fully(c)] == []


@needs("bash")
@pytest.mark.slow
def test_words_expand_as_in_bash(project):
    """Made-up words with no operator in them, which bash only prints."""
    chance = random.Random(4)
    pieces = [*"{{}},,*?a/~", "src", "{1..3}", "[a-d]", "'*'", '""', "\\,", "$v", '"$v"', "a="]
    pieces += ["$'\\x61'", "${v}", ".py", "'~'", "$e", "{}"]
    words = ["".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(400)]
    start, expected = "v='x s*'; e=; ", {}
    for word in words:
        if not project.actions(f"{start}show {word}", "opaque"):
            expected[word] = project.actions(f"{start}show {word}", "exec")[0]["argv"][1:]
    script = start + "show() { for w; do printf '%s\\1' \"$w\"; done; echo; }\n"
    script += "".join(f"show {word}\n" for word in expected)
    environment = {"HOME": str(project.home), "LC_ALL": "C"}
    printed = subprocess.check_output(["bash", "-c", script], cwd=project.ws, env=environment)
    rows = (line.split("\1")[:-1] for line in printed.decode().splitlines())
    real = dict(zip(expected, rows, strict=True))
    assert len(real) > 250
    assert {w: (expected[w], real[w]) for w in real if real[w] != expected[w]} == {}


@pytest.mark.parametrize("command", ["rm odd*", "cat to-odd", "echo odd*", "cd odd*; rm x"])
def test_a_name_that_is_not_utf8_is_opaque(project, command):
    (project.ws / "odd\udcff").mkdir()
    (project.ws / "to-odd").symlink_to("odd\udcff")
    assert project.actions(command, "opaque")
