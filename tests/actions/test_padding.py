"""No size of a command gets it past a rule. The commands are decided, and never run."""

import random

import pytest

from support.shell import Project
from twogate.config.settings import Limits, PolicySettings, Settings
from twogate.errors import InputError
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

pytestmark = pytest.mark.anyio

RULES = """package twogate.own
deny contains "no" if input.action.program == "shred"
deny contains "no" if "--prod" in input.action.args
deny contains "no" if endswith(input.action.path, "/zz-private.txt")
deny contains "no" if input.action.host == "denied.test"
ask contains "sure?" if input.action.program == "deploy"
"""
STOPPED = [
    *("shred x", "make --prod", "cat data/zz-private.txt", "touch data/zz-private.txt"),
    *("deploy", "curl denied.test", "git push -f", "cat .env"),
]
# Each takes a command and a size, and names the size that is past its limit.
PADDINGS = {
    "links": (lambda c, n: "echo $PWD && " * n + c, 600),
    "reads": (lambda c, n: f"cat data/f{{1..{n}}}; {c}", 150),
    "writes": (lambda c, n: f"touch data/f{{1..{n}}}; {c}", 450),
    "runs": (lambda c, n: f"for i in {{1..{n}}}; do make $i; done; {c}", 150),
    "hosts": (lambda c, n: f"curl h{{1..{n}}}.test; {c}", 150),
    "doubts": (lambda c, n: "".join(f"make $v{i}; " for i in range(n)) + c, 30),
    "subshells": (lambda c, n: "( " * n + c + " )" * n, 70),
    "substitutions": (lambda c, n: "echo $(" * n + c + ")" * n, 300),
    "wrappers": (lambda c, n: "nice " * n + c, 70),
    "evals": (lambda c, n: "eval " * n + c, 70),
    "branches": (lambda c, n: "if a; then :; " + "elif a; then :; " * n + f"else {c}; fi", 70),
    "folders": (lambda c, n: "".join(f"cd no{i}; " for i in range(n)) + c, 7),
    "real folders": (lambda c, n: "cd src; cd ..; " * n + c, 40),
    "states": (
        lambda c, n: f"p=:; a && p='{c}'; " + "".join(f"a && v{i}=1; " for i in range(n)) + "$p",
        7,
    ),
    "variables": (lambda c, n: "".join(f"v{i}=1; " for i in range(n)) + f"p='{c}'; $p", 1010),
    "characters": (lambda c, n: "a=xx; " + "a=$a$a; " * n + f"p='{c}'; $p", 30),
    "turns": (lambda c, n: f"for p in {': ' * n}'{c}'; do $p; done", 12_100),
    "unknown turns": (lambda c, n: f"for p in {'$(a) ' * n}'{c}'; do $p; done", 3),
    "recursion": (lambda c, n: f"f() {{ $1; f '{c}'; }}; f :", 1),
    "braces": (lambda c, n: f"for p in {{{'a,' * n}'{c}'}}; do $p; done", 2100),
    "xargs": (
        lambda c, n: f"echo {'a ' * n}{c.split()[-1]} | xargs -I% {c.rsplit(' ', 1)[0]} %",
        40,
    ),
    "env": (lambda c, n: f"env -S '{' ' * n}{c}'", 5000),
    "comments": (lambda c, n: f"# {'a' * 200} \\\n" * n + c, 45),
}
HIDDEN = [
    "cat <<EOF\nE\\\nOF\n{}\nEOF",
    "# a \\\necho $\\\n({})",
    "cat <<'E'\n$\\\nE\necho \"$\\\n({})\"",
    "echo @(a|$({}))",
    "if true; then\n{}\nfi; cat <<NEVER_ENDS",
    "{}; echo $((a b))",
    "{}; echo ${{a b}}",
    "{} # it's\necho ${{a b}} '",
    "git -c alias.a=b -c 'alias.b=!{}' a",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.fixture(params=["autonomous", "allow everything"])
async def judge(request, project, tmp_path):
    is_pack = request.param == "autonomous"
    (tmp_path / "own.rego").write_text(RULES + ("" if is_pack else "allow := true\n"))
    pack = "autonomous" if is_pack else "coding"
    async with project.judge(pack, paths=(tmp_path / "own.rego",)) as judge:
        yield judge


@pytest.mark.slow
async def test_padding_never_turns_a_denial_or_a_question_into_an_allowance(judge):
    chance = random.Random(14)
    allowed = []
    for name, (pad, limit) in PADDINGS.items():
        for size in (chance.randint(1, min(limit, 100)), limit):
            command = "cat data/zz-private.txt" if "folders" in name else chance.choice(STOPPED)
            if (await judge(pad(command, size))).decision == "allow":
                allowed.append((name, size, command))
    assert allowed == []


async def test_what_bash_may_run_though_the_parser_misses_it_is_not_allowed(judge):
    commands = [form.format("shred x") for form in HIDDEN]
    commands += ["git push -" + "v" * 300 + "f", "find" + " a" * 9 + " .env -exec cat {} +"]
    assert [c for c in commands if (await judge(c)).decision == "allow"] == []


@pytest.mark.slow
async def test_large_ordinary_work_is_allowed_and_each_file_is_judged(judge, project):
    for number in range(1200):
        (project.ws / f"src/m{number}.py").touch()
    large = [
        "cat src/*.py",
        'for f in src/m1*.py; do test -s "$f" || continue; wc -l "$f" $OPTIONS; done',
        "cat > big.txt <<'EOF'\n" + "a line, with $(this) in it\n" * 50_000 + "EOF",
        "cat > a.tex <<'EOF'\n$x$\\\n(y)\nEOF",
        "echo $PWD && " * 400 + "make",
        "for i in {1..99999}; do echo $i; done",
        "cd src; make; cd ..; cd docs; make; cd ..; cd data; make $TARGET",
        "for d in " + "src docs data " * 30 + "; do cd $d && make $TARGET; cd ..; done",
        "d=out; mkdir -p $d/{a,b}",
        'ls\necho "never closed',
    ]
    assert [c[:60] for c in large if (await judge(c)).decision != "allow"] == []
    (project.ws / "src/zz-private.txt").touch()
    assert (await judge("wc -l src/*")).decision == "deny"
    assert (await judge("echo $PWD && " * 400 + "shred x")).decision == "deny"


async def test_unknown_code_need_not_be_valid_as_it_is_written(project):
    unknown = ['eval "for i in a; do $BODY done"', 'bash -c "if true; then a; $END"']
    async with project.judge("autonomous") as judge:
        assert [c for c in unknown if (await judge(c)).decision != "allow"] == []
        assert (await judge('eval "((cd a; ls) | wc)"')).decision == "ask"
        assert (await judge('eval "$X; ' + "echo $PWD && " * 3000 + 'ls"')).decision == "ask"


async def test_the_model_is_told_the_limit(project):
    settings = Settings(project.ws, project.home / "state", policy=PolicySettings(("autonomous",)))
    async with Gateway.open(settings) as gateway:
        arguments = {"command": "nice " * 70 + "true"}
        call = ToolCall(Caller(Principal("dev"), "s"), "c", "run_shell_command", arguments)
        result = await gateway.call(call)
    assert (result.status, result.ran) == ("approval_pending", False)
    assert "more than 60 levels" in result.message


async def test_too_many_actions_are_refused_with_the_limit(project):
    async with project.judge("autonomous", limits=Limits(actions=110)) as judge:
        assert (await judge("cat f{1..500}")).decision == "allow"
        with pytest.raises(InputError, match=r"limit is 2,200 \(limits.actions\)"):
            await judge("cat f{1..2200}")
        with pytest.raises(InputError, match=r"limit is 110 \(limits.actions\)"):
            await judge("; ".join(f"p{number}" for number in range(120)))
