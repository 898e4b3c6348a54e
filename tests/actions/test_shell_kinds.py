"""Kinds of command that are easy to misjudge. They are decided, and never run."""

import pytest

from shell_support import Project

pytestmark = pytest.mark.anyio


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


async def misjudged(project, pack="coding", *, allow=(), ask=(), deny=(), **settings):
    expected = {"allow": allow, "ask": ask, "deny": deny}
    async with project.judge(pack, **settings) as judge:
        found = [(c, want, (await judge(c)).decision) for want in expected for c in expected[want]]
    return [(command, str(got)) for command, want, got in found if got != want]


async def test_only_public_variables_and_the_commands_own_are_printed(project):
    allow = [
        'echo $HOME "$PATH" ${USER} $? $1 ${PWD##*/} ${CI:-no} $VIRTUAL_ENV',
        "my_token=a; echo $my_token ${my_token%a}",
        "n=$(ls | wc -l); echo $n",
        'ls | while read -r line; do echo "$line"; done',
        'for f in $(ls); do echo "$f"; done',
        "if test -d src; then x=a; else x=b; fi; echo $x",
    ]
    ask = [
        *("echo $MYSQL_PWD", "echo ${dsn}", "echo ${DSN:-none}", "echo ${DSN#x}", "echo ${DSN[0]}"),
        *("echo $LC_DSN", "cat <<< $DSN", "cat <<EOF\n$DSN\nEOF", "x=$DSN; echo $x"),
        *("[[ $DSN == a* ]] && echo y", "bash -c 'echo $DSN'", "(DSN=a); echo $DSN"),
        *("test -d x && DSN=a; echo $DSN", "declare DSN; echo $DSN", "local DSN=a; echo $DSN"),
        *("read -t 0 DSN; echo $DSN", "read DSN < absent; echo $DSN"),
        "f() { local DSN=a; }; f; echo $DSN",
        "for DSN in $(true); do :; done; echo $DSN",
        "while false; do DSN=a; done; echo $DSN",
    ]
    assert await misjudged(project, allow=allow, ask=ask) == []


async def test_no_spelling_dodges_a_rule_on_a_subcommand(project, tmp_path):
    (tmp_path / "own.rego").write_text(
        'package twogate.own\ndeny contains "no" if {\n'
        'input.action.program == "npm"\ninput.action.subcommand == "publish"\n}'
    )
    deny = [
        *("npm --tag beta publish", "npm pub", "npm pu", "npm --registry x --new y -g publ"),
        *("npm --global false publish", "npm --color always publish", "npm -L user publish"),
        *("npx npm publish", "npx -y npm@10 pub", "npm x -- npm publish", "npx -c 'npm publish'"),
        *("corepack npm publish", "pnpm dlx npm publish", "bunx npm publish"),
    ]
    allow = ["npm run publish", "npm --verbose run publish", "npm p", "npx echo npm publish"]
    paths = (tmp_path / "own.rego",)
    assert await misjudged(project, "autonomous", allow=allow, deny=deny, paths=paths) == []


@pytest.mark.parametrize(
    "runner",
    [
        *("uv run {}", "uv -q run --with x --frozen {}", "uv run --new x -- {}", "uvx {}"),
        *("uv run --new x {}", "uv tool run {}", "python3 -m poetry run {}", "poetry run {}"),
        *("pnpm exec {}", "pnpm -r exec -- {}", "pnpm -c exec '{}'", "pnpm {}", "yarn exec {}"),
        *("yarn workspace a exec {}", "npm exec -- {}", "bundle e {}", "conda run -n a {}"),
        *("rustup run stable {}", "direnv exec . {}", "mise x node@20 -- {}", "pipenv run {}"),
        *("git submodule foreach '{}'", "git submodule -q foreach --recursive {}"),
        *("git rebase -x '{}' main", "git rebase main --exec='{}'", "git bisect run {}"),
        "git filter-branch --tree-filter '{}'",
    ],
)
def test_what_a_runner_starts_is_seen(project, runner):
    assert any(run.get("force") for run in project.actions(runner.format("git push -f"), "exec"))
    assert "sudo" in [run["program"] for run in project.actions(runner.format("sudo id"), "exec")]


async def test_no_option_hides_a_force_push(project):
    options = ["--attr-source HEAD", "--new x", "--new", "--new x -C src --newer y", "-p"]
    deny = [f"git {option} push -f" for option in options]
    allow = ["git -p log push -f", "uv run --frozen pytest sudo", "git commit -m 'push -f'"]
    assert await misjudged(project, "autonomous", allow=allow, deny=deny) == []


async def test_versions_and_public_settings_are_read_freely(project):
    allow = ["python3 --version", "python3.12 -V", "node -v && npm --version", "java -version"]
    allow += ["git config --get user.name", "git config user.email", "git config get pull.rebase"]
    ask = ["python3 -v", "python3 --version x", "./python --version", "yarn --version"]
    ask += ["git config --list", "git config --get http.extraheader", "git config user.name --get"]
    ask += ["git config --unset user.name", "git config -f ../other/x user.name"]
    assert await misjudged(project, allow=allow, ask=ask) == []
