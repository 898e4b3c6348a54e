"""Commands that a grant covers although their text is indirect, and the grants on offer."""

import subprocess

import pytest

from support.shell import Project
from twogate.feedback.grants import grant_option
from twogate.model import Action


def here(text, start="<<'EOF'", end="EOF"):
    return f"$(cat {start}\n{text}\n{end}\n)"


MESSAGE = here("Tidy the parser\n\n- it's (much) `shorter`, for $1")
FIXED = [
    f'git commit -m "{MESSAGE}"',
    f'git commit -qam "{MESSAGE}" -m "{here("--force is refused")}"',
    f'git commit --message="{MESSAGE}"',
    f'git commit -m"{MESSAGE}"',
    f'git commit -m "Fix: {MESSAGE}."',
    'git tag -a v1 -m "' + here("Nothing to expand, for 5 \\$", "<<EOF") + '"',
    'git commit -m "' + here("\tone\n\t\ttwo\tx", "<<-'EOF'", "\tEOF") + '"',
    'git commit -m "' + here("\tone\n\ttwo", "<<-EOF", "\tEOF") + '"',
    f'gh pr create -t "{here("T")}" --body "{here("- one")}"',
    f'gh api repos/a/b/issues -f body="{MESSAGE}"',
    f'text={MESSAGE}; git commit -m "$text"',
    f'timeout 9 git commit -m "{MESSAGE}"',
    "git commit -m \"$(printf 'One\\n\\n%s\\n' two three)\"",
    "git commit -m \"$(echo 'One')\"",
    "git commit -F - <<'EOF'\n$(x)\nEOF",
    "cat <<EOF | git tag -a v1 -F -\nOne\nEOF",
]
NOT_FIXED = [
    'git commit -m "' + here("$(date)", "<<EOF") + '"',
    'git commit -m "' + here("by $WHO", "<<EOF") + '"',
    f"git commit -m {here('x --no-verify')}",
    f'git commit -m x "{here("--no-verify")}"',
    f'git commit -m -m "{here("--no-verify")}"',
    f'git commit "{here("--message=x")}"',
    f'git commit -- -m "{here("x")}"',
    f'git commit -m *"{here("x")}"',
    f'git rebase -x "{here("make")}"',
    f'python -m "{here("pytest")}"',
    f'bash -c "{here("git commit")}"',
    f'eval "{here("git commit")}"',
    f'cat() {{ date; }}; git commit -m "{here("x")}"',
    f'PATH=.; git commit -m "{here("x")}"',
    f'text={here("x")}; read text; git commit -m "$text"',
    f"text={here('x -n')}; git commit -m $text",
    'git commit -m "' + here("x", "README.md <<'EOF'") + '"',
    'git commit -m "' + here('x\nEOF)"; make; : "$(cat <<EOF') + '"',
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.mark.parametrize("command", FIXED)
def test_a_fixed_message_is_known_as_bash_gives_it(project, tmp_path, command):
    assert not project.actions(command, "opaque")
    (run,) = (one for one in project.actions(command, "exec") if one["program"] in ("git", "gh"))
    (folder := tmp_path / "bin").mkdir()
    (folder / run["program"]).write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    (folder / run["program"]).chmod(0o755)
    env = {"PATH": f"{folder}:/usr/bin:/bin"}
    given = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True)
    assert given.stdout.split("\0")[:-1] == run["argv"][1:]


@pytest.mark.parametrize("command", NOT_FIXED)
def test_text_that_may_vary_or_be_an_option_or_code_stays_opaque(project, command):
    assert project.actions(command, "opaque")


@pytest.mark.parametrize("shell", ["zsh -lc", "/bin/zsh -c", "sh -lc", "ksh -c", "fish -c"])
def test_plain_words_behind_another_shell_are_only_those_programs(project, shell):
    code = 'cd src && git commit -m "Save time! {a,b}" --author=a@b && git show HEAD~1 | tail -5'
    found = project.actions(f"{shell} '{code}'")
    assert [one["program"] for one in found if one["kind"] == "exec"] == ["git", "git", "tail"]
    assert not [one for one in found if one["kind"] == "opaque"]


@pytest.mark.parametrize(
    "code",
    [
        *("git commit -m $x", "git add *(e:make:)", "git commit -F =(make)", "git add =make"),
        *("git commit -m x > out", 'printf %d "a[1]"', "true | cd /; cat x", "x=1 git commit"),
        *("noglob git commit", "git add ~/x", 'git commit -m "`make`"', "git add a^b"),
    ],
)
def test_anything_more_behind_another_shell_stays_opaque(project, code):
    assert project.actions(f"zsh -lc '{code}'", "opaque")


@pytest.mark.parametrize(
    ("command", "grant"),
    [
        ("git commit -m fix", "git commit"),
        ("git commit -a -mfix", "git commit"),
        (f'git commit -qam "{MESSAGE}"', "git commit"),
        ("git tag -a v1 --message=first", "git tag"),
        ("git -C src commit -m 'a b'", "git -C src commit"),
        ("gh pr comment 12 -b thanks", "gh pr comment"),
        ("notify-send 'all done'", "notify-send"),
        ("npm run build -- --define 'a b'", "npm run build"),
        ("python -m pytest -k 'a or b'", "python -m pytest"),
        ("pytest " + " ".join(f"tests/test_{n}.py" for n in range(9)), "pytest"),
        ("pytest -q tests/a.py", "pytest -q tests/a.py"),
        ("python -c 'print(1)'", None),
    ],
)
def test_a_suggested_grant_is_short_and_holds_no_message(project, command, grant):
    facts = next(one for one in project.actions(command, "exec") if one["program"] != "cat")
    assert grant_option(Action("exec", facts)) == (grant and [grant])
