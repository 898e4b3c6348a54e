"""A block that the program does not report is weighed by its circumstances, and told truly."""

import os
import tempfile
from pathlib import Path

import pytest

from support.harness import blocks, needs

pytestmark = needs("bwrap", "git")

CLEARED = "not seen to block"
GIT = "git -c user.name=P -c user.email=p@example.test"
READS_SETTINGS = """import configparser, os, sys
settings = configparser.ConfigParser()
settings.read(os.path.expanduser("~/.config/acme/settings.ini"))
exec(os.environ.get("THEN", ""))
"""


def offered(result):
    return result["isolation"].get("offered")


def test_hidden_settings_are_blamed_only_for_a_failure_that_would_follow(site):
    site.outside("mkdir -p ~/.config/acme; echo [db] > ~/.config/acme/settings.ini")
    hidden = f"{site.home}/.config/acme/settings.ini"
    site.write("app.py", READS_SETTINGS)
    needs_them = "THEN=\"settings.options('db')\" python app.py"
    result = site.sh(needs_them)
    assert (result["status"], offered(result)) == ("sandbox_denied", {"read": [hidden]})
    for other in ("1 / 0", "assert 1 == 2", "import left_out", "open('nope.txt')"):
        result = site.sh(f'THEN="{other}" python app.py')
        assert result["status"] == "tool_error", other
        assert hidden in result["message"]
        assert CLEARED not in result["message"]
    # The program is now known to do without them.
    assert site.sh("python app.py")["message"] == "OK: the command ran and reported success."
    result = site.sh(needs_them, session_id="later")
    assert (result["status"], hidden in result["message"]) == ("tool_error", True)
    assert CLEARED in site.sh("false")["message"]


def test_a_dotfile_that_is_only_checked_for_is_offered(site):
    site.outside("touch ~/.acmerc")
    site.write("run.sh", 'n=acme; test -f "$HOME/.${n}rc" || { echo "Set it up."; exit 1; }')
    assert offered(site.sh("sh run.sh")) == {"read": [f"{site.home}/.acmerc"]}


def test_an_env_file_is_blamed_only_if_a_variable_is_lacking(site):
    site.write(".env", "API_URL=x\n")
    site.write(
        "app.py", "import os, sys\ntry: open('.env')\nexcept OSError: pass\nexec(sys.argv[1])"
    )
    for code, status in (("os.environ['API_URL']", "sandbox_denied"), ("{}['name']", "tool_error")):
        result = site.sh(f'python app.py "{code}"')
        assert (result["status"], blocks(result)[0][1]) == (status, f"{site.ws}/.env")


def test_a_verdict_tells_nothing_of_what_a_hidden_file_holds(site):
    site.outside("touch ~/.guess-word")
    site.write("job.sh", 'for f in ~/.g"uess-wo"rd; do test -f $f; done; echo no .env value; false')
    results = []
    for content in ("A=~/.guess-word\n", "A=other\n"):
        site.write(".env", content)
        result = site.sh("sh job.sh", session_id=str(len(results)))
        results.append((result["status"], blocks(result)))
    assert results == [("tool_error", [("fs_read", f"{site.home}/.guess-word", "read")])] * 2


def test_a_secret_behind_a_link_is_named(site):
    site.outside(
        "mkdir ~/.acme; echo t | tee ~/.acme/token $OUT/.env; ln -s ~/.acme/token $OUT/.env ."
    )
    site.write("app.py", "import os, sys\nos.path.exists('.env') or sys.exit('no settings')")
    for command, path in (
        ("cat token", site.home / ".acme/token"),
        ("python app.py", site.out / ".env"),
    ):
        result = site.sh(command)
        assert (result["status"], blocks(result)) == (
            "sandbox_denied",
            [("fs_read", str(path), "read")],
        )
        assert offered(result) is None


def test_a_repository_behind_a_worktree_or_above_the_project_is_named(site):
    site.outside(
        f"cd $OUT; git init -q; {GIT} commit -qm a --allow-empty; git worktree add -q $WS/part"
    )
    result = site.sh("cd part && git log")
    assert (result["status"], offered(result)) == ("sandbox_denied", {"read": [f"{site.out}/.git"]})
    assert blocks(site.sh("git status")) == []
    site.outside("git init -q ..")
    result = site.sh("git status")
    assert blocks(result) == [("fs_read", f"{site.folder}/.git", "read")]
    assert (result["status"], offered(result)) == ("sandbox_denied", None)


def test_a_write_that_was_made_after_all_is_no_block(site):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.symlink(".", link := f"{folder}/current")
        replace = "try: os.unlink(LINK)\nexcept OSError: pass\nos.symlink('.', LINK)"
        site.write("run.py", f"import os\nLINK = {link!r}\nos.mkdir({folder!r})\n{replace}")
        assert site.sh("python run.py")["message"] == "OK: the command ran and reported success."


def test_a_tools_own_probes_are_no_blocks_and_a_scripts_writes_are(site):
    site.outside("mkdir ~/.tool; mkdir $OUT/site")
    write = "import contextlib, os, tempfile\nwith contextlib.suppress(OSError): "
    site.write("tool.py", write + "open(os.environ['HOME'] + '/.to' + 'ol/.package-lock', 'w')")
    site.write("probe.py", write + "tempfile.mkstemp(dir=os.environ['OUT'] + '/site')")
    site.write("save.py", write + "open(os.path.expanduser('~/.tool/state.json'), 'w')")
    for script in ("tool.py", "probe.py"):
        assert site.sh(f"python {script}")["message"] == "OK: the command ran and reported success."
    assert blocks(site.sh("python save.py")) == [
        ("fs_write", f"{site.home}/.tool/state.json", "write")
    ]


@pytest.fixture
def far():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


def test_advice_names_what_was_wanted_and_not_the_first_hidden_folder(site, far):
    (far / "sdk/v2").mkdir(parents=True)
    site.write("walk.py", f"import os\nos.path.realpath('{far}/sdk/v2', strict=True)")
    assert offered(site.sh("python walk.py")) == {"read": [f"{far}/sdk/v2"]}
    site.write("make.py", f"import os\nos.makedirs('{far}/site/html')")
    result = site.sh("python make.py")
    assert blocks(result) == [("fs_write", f"{far}/site", "write")]
    assert offered(result) == {"write": [str(far)]}
    site.write("wide.py", "import os\nos.stat('/s' + 'rv')")
    result = site.sh("python wide.py")
    assert (offered(result), "only the part of it" in result["message"]) == (None, True)


def test_a_walk_upwards_is_no_block_in_a_call_that_succeeds(site):
    site.outside("touch ../lint.toml ../input.csv")
    read = "import pathlib\nfor path in {}:\n try: open(path)\n except OSError: pass"
    site.write(
        "walk.py", read.format("(each / 'lint.toml' for each in pathlib.Path.cwd().parents)")
    )
    site.write("once.py", read.format("['../input.csv']"))
    assert blocks(site.sh("python walk.py")) == []
    assert blocks(site.sh("python once.py")) == [("fs_read", f"{site.folder}/input.csv", "read")]


def test_a_pattern_that_finds_nothing_in_home_does_not_clear_the_sandbox(site):
    site.outside("touch ~/a.csv")
    site.write("app.py", "import glob, os\nglob.glob(os.path.expanduser('~/*.csv'))[0]")
    result = site.sh("python app.py")
    assert (blocks(result), offered(result)) == ([("fs_read", str(site.home), "read")], None)
