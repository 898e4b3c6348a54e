"""Files with a secret's name that are open, and all that must not make one so."""

import os

import pytest

from support.harness import blocks, eventually, needs, output
from twogate.actions.files import Paths
from twogate.agents.secret_files import secret_endings
from twogate.config.settings import Settings
from twogate.isolation.secrets import Secrets

pytestmark = needs("bwrap", "git")

COMMIT = "git -c user.name=T -c user.email=t@example.invalid commit -qm c"
AUTONOMOUS = {"packs": ["autonomous"]}


def readable(site, *names):
    """Return the names that a command can read, behind the back of any policy."""
    script = f"for f in {' '.join(names)}; do if (: < $f) 2>/dev/null; then echo $f; fi; done"
    site.write("probe.sh", script)
    return output(site.sh("sh probe.sh")).split()


def while_it_waits(site, before, users, after):
    """Run a command in two halves, and a script of the user's in between."""
    wait = "touch waits; until [ -e goes ]; do sleep 0.02; done; rm waits goes"
    site.send("run_shell_command", {"command": f"{before}; {wait}; {after}"})
    eventually((site.ws / "waits").exists)
    site.outside(f"{users}; touch goes")
    return site.receive()


@pytest.mark.parametrize("observe", [True, False])
def test_a_hidden_file_exists_and_whoever_needs_it_is_refused(site, observe):
    secret = site.write(".env", "KEY=s3cret")
    site.configure({"observe": observe})
    result = site.sh("test -f .env -a -s .env && stat -c %F .env")
    assert (output(result), blocks(result)) == ("regular file\n", [])
    for command in (
        "python -c 'import dotenv; dotenv.load_dotenv(\".env\")'",
        'python -c \'import os; os.open(".env", 0, dir_fd=os.open(".", 0))\'',
        ". ./.env",
        "grep -v '^#' .env",
    ):
        result = site.sh(command)
        assert result["status"] == ("sandbox_denied" if observe else "tool_error"), command
        assert blocks(result) == [("fs_read", str(secret), "read")] * observe
    if observe:
        assert blocks(site.sh(". ./.env 2>/dev/null; true")) == [("fs_read", str(secret), "read")]


def test_git_never_takes_a_mask_for_a_files_content(site):
    tracked = site.write(".env.test", "A=1\n")
    site.outside(f"git init -q; git add .env.test; {COMMIT}; git init -q inner")
    site.outside("echo s3cret | tee -a .env.test > inner/.env; touch new inner/new")
    site.configure(policy=AUTONOMOUS)
    assert output(site.sh("git status -s -uno")) == " M .env.test\n"
    for command in ("git add -u", f"{COMMIT} -a", "git -c user.name=T -c user.email=t stash"):
        result = site.sh(command)
        assert (result["status"], "':!FILE'" in result["message"]) == ("sandbox_denied", True)
    assert site.sh("git add -A -- . ':!.env.test' ':!inner'")["status"] == "ok"
    assert output(site.sh("cd inner; git add -A; git ls-files")) == "new\n"
    assert site.outside("git show :.env.test; git ls-files new") == "A=1\nnew\n"
    assert tracked.read_text() == "A=1\ns3cret\n"


def test_only_autonomous_in_a_sandbox_lets_a_call_make_one(site):
    site.write(".env", "s3cret")
    site.write("sample", "A=\n")
    site.configure(policy=AUTONOMOUS)
    for command, status in (
        ("cp sample .env", "permission_denied"),
        ("[ -f .env ] && rm .env", "permission_denied"),
        ("[ -f .env ] || cp sample .env; cat .env", "permission_denied"),
        ("[ -f .env ] && cp sample .env", "sandbox_denied"),
        ("cat .env.absent", "permission_denied"),
        ("cp sample ~/.netrc", "permission_denied"),
        ("cp sample .env.local && cat .env.local", "ok"),
    ):
        assert site.sh(command)["status"] == status, command
    assert site.call("write_file", path=".env.ci", content="B=1")["status"] == "ok"
    assert (site.ws / ".env").read_text() == "s3cret"
    for settings in ({"policy": {"packs": ["coding"]}}, {"policy": AUTONOMOUS, "profile": "none"}):
        site.configure(**settings)
        assert site.sh("cp sample .env.other")["status"] == "permission_denied"


def test_every_part_gives_one_answer_which_outlives_the_gateway_until_the_user_edits(site):
    names = [".env.committed", "node_modules/p/.env", "own/.env"]
    for name in (*names[:2], ".env"):
        site.write(name, f"MARK={name}\n")
    site.outside(f"git init -q; git add .env.committed; {COMMIT}")
    site.configure(policy=AUTONOMOUS)
    assert site.sh("mkdir own; echo MARK=own > own/.env")["status"] == "ok"
    site.stop()

    def answers():
        secrets = Secrets(Settings(site.ws, site.state))
        paths, every = Paths(str(site.ws), secrets), (*names, ".env")
        found = output(site.call("search_codebase", pattern="MARK"))
        left_out = secret_endings(str(site.ws), secrets)
        return (
            readable(site, *every),
            [name for name in every if not paths.action("read", name).facts["secret"]],
            [name for name in every if site.call("read_file", path=name)["status"] == "ok"],
            [name for name in every if not {name, os.path.basename(name)} & set(left_out)],
            sorted(line.partition(":")[0] for line in found.splitlines() if "MARK=" in line),
        )

    sandbox, policy, tool, search, built_in = answers()
    assert sandbox == policy == tool == names
    # A glob for the top .env matches every other, and the built-in search skips node_modules.
    assert (search, built_in) == (names[:1], [names[0], names[2]])
    site.outside(f"touch -r own/.env then; for f in {' '.join(names)}; do echo s3 >> $f; done")
    site.outside("touch -r then own/.env; sed -i s/3/4/ node_modules/p/.env")
    assert answers() == ([], [], [], [], [])
    site.outside(f"{COMMIT} -a")
    assert readable(site, *names) == names[:1]


def test_undo_restores_an_open_file_and_no_snapshot_has_a_hidden_one(site):
    tracked, hidden = site.write(".env.test", "A=1\n"), site.write(".env", "s3cret")
    site.outside(f"git init -q; git add .env.test; {COMMIT}")
    site.sh("echo B=2 >> .env.test", session_id="s")
    site.outside("echo more >> .env")
    site.stop()
    diff = site.twogate("session", "diff", "s").stdout
    assert "+B=2" in diff
    assert "s3cret" not in diff
    assert site.twogate("session", "undo", "s", "--yes").returncode == 0
    assert (tracked.read_text(), hidden.read_text()) == ("A=1\n", "s3cretmore\n")


def test_the_agent_cannot_open_a_secret_by_moving_or_linking_it_among_dependencies(site):
    for name in ("a/.env", "b/c/.env", "vendor/d/.env"):
        site.write(name, f"s3cret {name}")
    site.sh("mkdir node_modules; mv a node_modules/; mv b site-packages; touch vendor/modules.txt")
    while_it_waits(site, ":", "mkdir e; echo s3cret > e/.env", "mv e node_modules/")
    link = "mkdir node_modules/f node_modules/g; ln f.pem node_modules/f; ln g.pem node_modules/g"
    while_it_waits(
        site, f"touch {{f,g}}.pem; {link}", "echo s3cret | tee f.pem > g.pem", "rm g.pem"
    )
    site.stop()
    moved = ("node_modules/a/.env", "site-packages/c/.env", "vendor/d/.env", "node_modules/e/.env")
    moved += ("f.pem", "node_modules/f/f.pem", "node_modules/g/g.pem")
    assert all((site.ws / name).exists() for name in moved)
    assert readable(site, *moved) == []


def test_the_agent_cannot_open_a_secret_by_editing_git_or_by_guessing_it(site):
    names = (".env.staged", ".env.forged", ".env.guessed", "api/.env")
    for name in names:
        site.write(name, f"{name}\n")
    site.outside(f"git init -q; {COMMIT} --allow-empty")
    stage = "git update-index --add --cacheinfo 100644"
    site.sh(f"{stage},$(echo .env.guessed | git hash-object -w --stdin),.env.guessed; {COMMIT}")
    forged = (
        "real=$(echo .env.forged | git hash-object --stdin); "
        "fake=$(echo other | git hash-object -w --stdin); cd .git/objects; "
        "mkdir -p ${real::2}; cp ${fake::2}/${fake:2} ${real::2}/${real:2}; cd ../..; "
        f"{stage},$real,.env.forged && {COMMIT}"
    )
    assert site.sh(forged)["status"] == "ok"
    site.sh(f"{stage},$(echo .env.staged | git hash-object -w --stdin),.env.staged")
    site.sh("mv api away; mkdir api; echo api/.env > api/.env")
    site.sh("rm -r api; mv away api")
    assert readable(site, *names) == []
    site.stop()
    assert readable(site, *names) == []


def test_what_is_committed_only_where_the_agent_cannot_read_stays_hidden(site):
    site.outside(f"cd $OUT; git init -q; echo s3cret > .env; git add .env; {COMMIT}")
    site.sh("mkdir a b; echo gitdir: $OUT/.git > a/.git; ln -s $OUT/.git b/.git")
    site.outside("cp $OUT/.env a; cp $OUT/.env b")
    assert readable(site, "a/.env", "b/.env") == []


def test_asking_git_runs_nothing_that_a_repository_of_the_agents_names(site):
    site.write("api/.env", "s3cret\n")
    ran = site.out / "ran"
    site.sh(
        "cd api; git init -q; name=$(echo s3cret | git hash-object --stdin); "
        "git update-index --add --cacheinfo 100644,$name,.env; "
        "git update-ref HEAD $(git -c user.name=T -c user.email=t@t commit-tree -m c "
        "$(git write-tree --missing-ok)); git config core.repositoryformatversion 1; "
        "git config extensions.partialClone o; git config remote.o.url .; "
        f"git config remote.o.uploadpack 'touch {ran}'; git config core.fsmonitor 'touch {ran}'"
    )
    assert readable(site, "api/.env") == []
    assert not ran.exists()


def test_a_secret_that_the_user_saves_during_a_command_is_not_the_sandboxes(site):
    # By a descriptor that it already has, a command can read the file before it is hidden.
    for before, after, names in (
        ("ln -s a.pem a", "echo more >> a; touch a", ["a.pem"]),
        ("echo mine > b.pem", ":", ["b.pem"]),
        ("exec 3> c.pem", "echo more >&3", ["c.pem"]),
        (":", "mv d.pem d2.pem; ln d.pem d3.pem", ["d.pem", "d2.pem", "d3.pem"]),
        ("touch e.pem; exec 3< e.pem", "cat <&3 > e2.pem; rm e.pem", ["e2.pem"]),
        ("touch f.pem; exec 3< f.pem", "cat <&3 > f2.pem", ["f.pem", "f2.pem"]),
    ):
        while_it_waits(site, before, f"echo s3cret > {names[0][0]}.pem", after)
        assert (site.ws / names[0]).exists(), after
        assert readable(site, *names) == [], after
    site.sh("echo mine > g.pem")
    assert readable(site, "g.pem") == ["g.pem"]


def test_what_a_sandbox_writes_while_it_can_read_a_secret_is_hidden(site):
    site.write(".env", "s3cret")
    site.env["APP_TOKEN"] = "s3cret-Zx81-token"
    site.configure({"read": [".env"]})
    site.sh("cat .env > .env.copy")
    site.configure({"env": ["APP_TOKEN"]})
    site.sh("echo $APP_TOKEN | rev > .env.token")
    assert all((site.ws / name).read_text() for name in (".env.copy", ".env.token"))
    site.configure()
    assert readable(site, ".env.copy", ".env.token") == []


def test_masks_go_on_and_come_off_while_a_process_lasts(site):
    site.write(".env.test", "A=1\n")
    site.outside(f"git init -q; git add .env.test; {COMMIT}")
    late = "until [ -e go ]; do sleep 0.05; done; echo x > .env.late; touch done"
    site.sh(f"echo A=1 > .env; ({late}) >/dev/null 2>&1 &")
    names = (".env", ".env.test", ".env.new")
    assert readable(site, *names) == [".env", ".env.test"]
    site.outside("echo s3cret | tee -a .env .env.test > .env.new")
    assert readable(site, *names) == []
    assert output(site.sh("git add -A -- . ':!.env.test'; git ls-files '.env*'")) == ".env.test\n"
    site.outside(f"{COMMIT} .env.test; rm .env")
    assert site.sh("echo B=2 >> .env.test; echo B=2 > .env")["status"] == "ok"
    assert readable(site, *names) == [".env", ".env.test"]
    # The process that lasted may have read the secret before it was hidden.
    site.sh("touch go; until [ -e done ]; do sleep 0.02; done")
    assert readable(site, ".env.late") == []
    assert (site.ws / ".env.late").exists()
