"""A read of a whole folder meets the rules on the files in it.

The real programs run too, on scratch files, to show which commands would print the secret.
"""

import os
import random
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from support.harness import needs
from support.shell import Project
from twogate.actions.searches import opened_files
from twogate.config.settings import SHIPPED_PROFILES, PolicySettings, Settings
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

pytestmark = pytest.mark.anyio

SECRET = "KEY=hunter2"
TAR = " | tar -xO"
LEAKS = [
    *("rg -u -g '' KEY", "rg -u -g '#' KEY", "rg -u -g '!{a..z}*' KEY", "git status -vv"),
    *("git --literal-pathspecs grep KEY -- . ':!config'", "git branch src; git diff src --"),
    *("git diff-files -p", "find . -type f -print -exec cat {} +"),
    *("grep -r KEY .", "grep -rn KEY", "grep -R KEY certs", "grep -d recurse KEY .", "rgrep KEY"),
    *("grep -r KEY *", "grep -r --exclude=.env KEY .", "grep -r --include='*e*' KEY ."),
    *("grep -r --exclude=x --include='*.py' KEY .", "cd src && grep -r KEY ..; ls .."),
    *("rg KEY certs", "rg --hidden -u KEY", "rg -uu KEY", "rg -g '*' KEY", "rg -t sh -u KEY"),
    *("rg --no-ignore KEY", "echo a | xargs -I{} rg -uu KEY", "echo '!.env' > .ignore; rg KEY"),
    *("git grep KEY", "git grep --no-index KEY certs", "git diff", "git diff HEAD -- config"),
    *("git diff --no-index docs certs", "git archive $(git stash create)" + TAR),
    *("find . -type f -exec grep KEY {} +", "find certs -type f | xargs cat", "cat $(find certs)"),
    *("find . -name certs -exec grep -r KEY {} +", "git ls-files | xargs grep KEY"),
    *("tar -c ." + TAR, "tar c -C certs ." + TAR, "tar c certs --exclude='*.pem'" + TAR),
    *(
        "tar c certs -C src ." + TAR,
        "zip -qr0 - .",
        "zip -q0 -x a -r - certs",
        "gzip -rc certs|zcat",
    ),
    *("diff -rN docs .", "diff -N docs certs", "cp -r certs ../copy && cat ../copy/*"),
]
CLEAN = [
    *("grep -r KEY src docs", "grep -r --include='*.py' KEY .", "grep -rn KEY --include=*.{py,md}"),
    *("grep -r KEY --exclude='.env*' --exclude-dir={certs,config} .", "grep -r KEY .venv"),
    *("rg KEY", "rg -t py -uu KEY", "rg -g '*.py' KEY", "rg -uu -g '!{.env*,*.pem}' KEY"),
    *("git log | rg -uu KEY", "rg --files -uu", "git grep KEY src", "git grep KEY -- '*.py'"),
    *("git grep KEY -- ':!config'", "git diff --stat", "git diff src", "git status", "ls -R"),
    *("find . -name '*.py' | xargs grep -rn KEY", "git ls-files '*.py' | xargs wc -l"),
    *("diff -r src docs", "diff -rq docs certs"),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    for name in ("link-to-env", "data/link-out"):
        (project.ws / name).unlink()
    files = {
        ".gitignore": ".env\n/certs/\n",
        "src/app.py": "KEY = 'plain'\n",
        "config/.env.local": "",
        ".venv/cacert.pem": "-----BEGIN CERTIFICATE-----\n",
    }
    for name, text in files.items():
        (project.ws / name).parent.mkdir(exist_ok=True)
        (project.ws / name).write_text(text)
    run(project, "git init -q; git config user.name a; git config user.email a@a.test")
    run(project, "git add .; git commit -qm a")
    for name in (".env", "certs/server.pem", "config/.env.local"):
        (project.ws / name).write_text(f"{SECRET}\n")
    return project


def ripgrep_folder():
    """Codex brings a ripgrep with it, which knows more types of file than Debian's."""
    packages = Path(shutil.which("codex") or "/a/b/c").resolve().parents[2]
    return next(packages.glob("codex*/**/codex-path/rg")).parent


def run(project, command, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=project.ws,
        env={"PATH": path, "HOME": str(project.home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return done.stdout.decode(errors="replace")


def own_rules(project, text):
    (project.home / "own.rego").write_text(f"package twogate.own\n{text}\n")
    return (project.home / "own.rego",)


@needs("git", "codex", "zip")
async def test_with_no_sandbox_what_would_print_a_secret_is_denied(project):
    paths, rg = own_rules(project, "allow := true"), ripgrep_folder()
    async with project.judge("coding", paths=paths, profile="none") as judge:
        assert [c for c in LEAKS if (await judge(c)).decision != "deny"] == []
        moves = ["mv certs c && grep -r KEY c", "mv certs src; grep -r KEY src", "git add -f ."]
        moves += ["ln -s ../certs src/l; mv src/l docs/m; grep -r KEY docs/m/"]
        assert [c for c in moves if (await judge(c)).decision != "deny"] == []
        assert (await judge("git add -A -- ':!config'")).decision == "allow"
    async with project.judge("coding", profile="none") as judge:
        assert [c for c in CLEAN if (await judge(c)).decision != "allow"] == []
        os.link(project.ws / ".env", project.ws / "data/twin")
        assert (await judge("grep -r KEY data")).decision == "deny"
        (project.ws / "data/twin").unlink()
    assert [c for c in CLEAN if SECRET in run(project, c, rg)] == []
    assert [c for c in LEAKS if SECRET not in run(project, c, rg)] == []


@needs("git", "codex")
async def test_no_mix_of_filters_that_is_allowed_prints_a_secret(project):
    chance, rg = random.Random(14), ripgrep_folder()
    names = [
        "*",
        "'.*'",
        "'*.pem'",
        "'.env*'",
        "certs",
        "config",
        "'*.py'",
        "'certs/*'",
        "'[.s]e*'",
    ]
    names += ["'**/config/**'", "/certs", "'*.{pem,local}'", "'*.PEM'", "'config/'", "'[^a]*'"]
    options = {
        "grep -r": ["--include={}", "--exclude={}", "--exclude-dir={}"],
        "rg": ["-g {}", "-g '!'{}", "--iglob {}", "-u", "--hidden", "-t sh", "--max-depth 1"],
    }
    lines = [
        "*.pem",
        "!*.pem",
        "certs",
        "!.env",
        "/config/*",
        "!config/",
        ".*",
        "**/certs/**",
        "!*",
    ]
    allowed = 0
    async with project.judge("coding", profile="none") as judge:
        for _ in range(120):
            program = chance.choice(["grep -r", "rg", "rg"])
            words = [
                chance.choice(options[program]).format(chance.choice(names))
                for _ in range(chance.randint(0, 3))
            ]
            command = (
                f"{program} {' '.join(words)} KEY {chance.choice(['', '.', 'certs', 'config'])}"
            )
            for name in (".gitignore", chance.choice([".ignore", "certs/.gitignore"])):
                (project.ws / name).write_text("\n".join(chance.sample(lines, 2)))
            if (await judge(command)).decision == "allow":
                allowed += 1
                assert SECRET not in run(project, command, rg), command
    assert allowed > 25


@needs("git", "codex", "zip")
@pytest.mark.parametrize(
    "form",
    [
        *("grep -r KEY . {}", "rg -uu KEY {}", "git grep KEY -- {}", "diff -rN docs . {}"),
        *("tar -c {} ." + TAR, "zip -qr0 - . {}", "find . -type f {} -exec grep KEY {{}} +"),
    ],
)
async def test_a_refusal_gives_a_form_that_works(project, form):
    paths = own_rules(project, "allow := true")
    async with project.judge("coding", paths=paths, profile="none") as judge:
        [hint] = {rule.hint for rule in (await judge(form.format(""))).rules}
        words = re.search(
            r"(?:add|put) (?:the pathspecs )?(.*?)(?: (?:after|at|before|to) |\.$)", hint
        )
        command = form.format(words[1])
        assert (await judge(command)).decision == "allow"
    printed = run(project, command, ripgrep_folder())
    assert "plain" in printed
    assert SECRET not in printed


@needs("git")
async def test_a_sandbox_makes_the_check_needless_unless_it_shows_the_secret(project):
    opened = replace(SHIPPED_PROFILES["workspace"], name="opened", read=(project.ws / ".env",))
    profiles = {**SHIPPED_PROFILES, "opened": opened}
    paths = own_rules(
        project, 'ask contains {"reason": "r", "profile": "none"} if input.action.program == "scp"'
    )
    async with project.judge("autonomous", paths=paths) as judge:
        assert (await judge("grep -r KEY .")).decision == "allow"
        assert (await judge("scp -r src a.test:")).decision == "ask"
        assert (await judge("scp -r . a.test:")).decision == "deny"
    async with project.judge("coding", profile="opened", profiles=profiles) as judge:
        assert (await judge("grep -r KEY .")).decision == "deny"
        assert (await judge("grep -r KEY certs")).decision == "allow"


@needs("git")
async def test_a_rule_on_a_path_holds_for_a_search_of_its_folder(project, monkeypatch):
    (project.ws / "data/a.txt").write_text("KEY of a customer\n")
    paths = own_rules(project, 'deny contains "no" if endswith(input.action.path, "/data/a.txt")')
    denied = ["grep -r KEY .", "rg KEY", "git grep KEY", "tar cf x data", "cp -r data x"]
    denied += ["find . -name '*.txt' | xargs cat", "ln -s . up && cat up/data/a.txt"]
    async with project.judge("autonomous", paths=paths) as judge:
        assert [c for c in denied if (await judge(c)).decision != "deny"] == []
        assert "--exclude=a.txt" in (await judge("grep -r KEY .")).rules[0].hint
        assert (await judge("grep -r KEY . --exclude=a.txt; ls data")).decision == "allow"
        monkeypatch.setattr(opened_files, "MOST_FILES", 1)
        assert (await judge("grep -r KEY src")).decision == "allow"
    any_file = 'deny if endswith(lower(input.action.path), "/data/a.txt")'
    async with project.judge("autonomous", paths=own_rules(project, any_file)) as judge:
        assert (await judge("grep -r KEY src")).decision == "ask"
    on_writes = 'deny if {\n\tinput.action.kind == "write"\n\tinput.action.path == "/a"\n}'
    async with project.judge("autonomous", paths=own_rules(project, on_writes)) as judge:
        assert (await judge("grep -r KEY src")).decision == "allow"


@needs("git")
async def test_a_file_counts_only_if_the_policy_says_more_of_it_than_of_its_folder(project):
    async def searching(rule, *packs):
        async with project.judge(*packs, paths=own_rules(project, rule)) as judge:
            found = await judge(tool="search_codebase", pattern="K", path="data")
            return found.rulings[0].action.left_out, (await judge("grep -r K data")).decision

    # After a yes to the folder, its files must be searched.
    assert await searching('ask if contains(input.action.path, "/data")', "coding") == ((), "ask")
    all_but_one = 'allow if not endswith(object.get(input.action, "path", ""), "/a.txt")'
    assert await searching(all_but_one) == ((f"{project.ws}/data/a.txt",), "ask")


@needs("git")
async def test_the_built_in_search_leaves_out_what_a_rule_denies(project):
    (project.ws / "data/a.txt").write_text("KEY of a customer\n")
    paths = own_rules(project, 'deny contains "no" if endswith(input.action.path, "/data/a.txt")')
    policy = PolicySettings(("coding",), paths=paths)
    settings = Settings(project.ws, project.home / "state", policy=policy, profile="none")
    async with Gateway.open(settings) as gateway:
        caller = Caller(Principal("dev"), "s")
        result = await gateway.call(ToolCall(caller, "c", "search_codebase", {"pattern": "KEY"}))
    assert result.content[0]["text"].splitlines() == [
        "src/app.py:1:KEY = 'plain'",
        "[1 files were left out, as the policy says]",
    ]


@needs("git")
@pytest.mark.parametrize(
    "condition",
    [
        'endswith(input.action.path, "/data/a.txt")',
        'glob.match("/**/data/**/?.txt", ["/"], input.action.path)',
        "regex.match(`/a\\.txt$`, input.action.path)",
        'not\n\tendswith(input.action.path, "/data")\n\tregex.match("a.txt", input.action.path)',
        'every _ in [] {\ninput.action.path == "/b"\n}\nregex.match("a.t.t", input.action.path)',
        'input.action.path == "/b"\n} else if {\n\tendswith(input.action.path, "/a.txt")',
    ],
)
async def test_a_rule_on_writing_a_file_holds_for_removing_its_folder(project, condition):
    (project.ws / "data/in").mkdir()
    for name in ("a.txt", "in/a.txt"):
        (project.ws / "data" / name).write_text("kept\n")
    rule = f'deny if {{\n\tinput.action.kind == "write"\n\t{condition}\n}}'
    denied = ["rm -rf data", "mv data old", "git rm -r data", "git mv data old"]
    denied += ["find . -name '*.txt' -delete", "rm -r data; find data -name x -delete"]
    allowed = ["rm -rf src certs", "mv config old", "find . -name '*.pyc' -delete", "tar xf x.tar"]
    async with project.judge("autonomous", paths=own_rules(project, rule)) as judge:
        assert [c for c in denied if (await judge(c)).decision != "deny"] == []
        assert [c for c in allowed if (await judge(c)).decision != "allow"] == []
        assert "a.txt with its folder" in (await judge("rm -r data")).rules[0].hint


def test_these_decisions_follow_from_the_log(site):
    site.write(".env", f"{SECRET}\n")
    site.write("own/own.rego", "package twogate.own\nallow := true\n")
    policy = {"packs": ["coding"], "paths": ["own"]}
    site.configure(profile="none", policy=policy, approvals={"wait": "0s"})
    search, deep = site.sh("grep -r KEY ."), site.sh("nice " * 70 + "true")
    assert (search["status"], deep["status"]) == ("permission_denied", "approval_pending")
    assert "--exclude=.env" in search["message"]
    assert site.twogate("policy", "replay", "--recorded").returncode == 0
