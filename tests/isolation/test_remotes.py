"""git uses its remotes from inside the sandbox, and only the connection is made outside."""

import hashlib
import json
import socket
import subprocess
import zlib

import pytest

from support import git_server, sshd
from support.harness import ROOT, blocks, eventually, needs, output

pytestmark = [needs("bwrap", "git"), pytest.mark.slow]

COMMIT = "git commit -q --allow-empty -m"


@pytest.fixture
def project(site):
    """A checkout whose `origin` is ~/remote.git, under the pack `autonomous`."""
    site.policy("package twogate.test\n")
    configure(site)
    site.outside(
        "git config --global user.name Pat; git config --global user.email pat@example.test\n"
        "git config --global init.defaultBranch main\n"
        "git init -q; git add -A; git commit -qm one; git init -q --bare ~/remote.git\n"
        "git remote add origin ~/remote.git; git push -qu origin main"
    )
    return site


@pytest.fixture
def server(project):
    """`origin` is then reached over SSH, by an alias."""
    with sshd.serving(project.folder / "server", project.home / ".ssh") as running:
        project.env["GIT_SSH_COMMAND"] = running.command
        project.outside(
            f"mv ~/remote.git {running.home}/r.git; git remote set-url origin forge:r.git"
        )
        yield running


def configure(site, *packs, **settings):
    policy = {"packs": packs or ["autonomous"], "paths": ["policies"]}
    site.configure(policy=policy, approvals={"wait": "0s"}, **settings)


def approve(site, pending):
    assert pending["status"] == "approval_pending", pending
    assert (
        site.twogate("approvals", "approve", pending["permission"]["approval_id"]).returncode == 0
    )


def approved(site, command):
    approve(site, site.sh(command))
    return site.sh(command)


def works(site, command, **access):
    result = approved(site, command)
    assert (result["status"], blocks(result)) == ("ok", []), output(result)
    assert result["isolation"]["access"] == {key: [*map(str, v)] for key, v in access.items()}
    return output(result)


def refs(site, repository):
    listed = site.outside(
        f"git -C {repository} for-each-ref --format='%(refname:short) %(subject)'"
    )
    return dict(line.split(" ", 1) for line in listed.splitlines())


def pushes_on_record(site):
    lines = site.twogate("audit", "export", "--payloads").stdout
    return [line for line in lines.splitlines() if '"request"' in line and '"old"' in line]


@needs("sshd", "ssh")
def test_git_over_ssh_says_and_stores_what_it_would_outside(project, server):
    remote, url = server.home / "r.git", f"ssh://git@127.0.0.1:{server.port}{server.home}/r.git"
    project.outside(
        f"git -C {remote} config uploadpack.allowFilter true; git clone -q {remote} ~/other\n"
        "cd ~/other; echo b > b; git add b; git commit -qm theirs; git push -q"
    )
    said = works(project, f"{COMMIT} mine && git pull --no-rebase", fetch=["forge:r.git"])
    assert "From forge:r\n" in said
    assert project.outside("git log -1 --format=%s") == "Merge branch 'main' of forge:r\n"
    assert "To forge:r.git\n" in works(project, "git push", push=["forge:r.git"])
    assert refs(project, remote) == {"main": "Merge branch 'main' of forge:r"}

    clone = f"GIT_TRACE_PACKET=1 git clone -q --depth 1 --filter=blob:none {url} copy && cat copy/b"
    assert "< version 2" in works(project, clone, fetch=[url])
    assert project.outside("cd copy; git config remote.origin.url; git rev-list --count @") == (
        f"{url}\n1\n"
    )
    inline = "GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' git ls-remote origin"
    assert "refs/heads/main" in works(project, inline, fetch=["forge:r.git"])


@needs("sshd", "ssh")
def test_a_yes_to_fetch_gives_no_push_no_other_remote_no_command_and_no_key(project, server):
    project.outside(f"git init -q --bare {server.home}/other.git")
    project.write(
        "try.sh",
        f"{COMMIT} two; git push origin; git ls-remote forge:other.git\n"
        "git remote remove origin; git remote add origin forge:other.git; git ls-remote origin\n"
        "git ls-remote --upload-pack='touch ran; git-upload-pack' forge:r.git\n"
        f"$GIT_SSH_COMMAND -o 'ProxyCommand touch {server.home}/ran' forge "
        "\"git-upload-pack 'r.git'\" </dev/null >/dev/null\n"
        "env; cat /proc/*/environ /proc/*/cmdline ~/.ssh/*\n"
        "grep -rs 'PRIVATE KEY' /dev/.twogate/git*",
    )
    result = approved(project, "git fetch && sh try.sh")
    assert result["isolation"]["access"] == {"fetch": ["forge:r.git"]}
    assert {("forge:r.git", "push"), ("forge:other.git", "fetch")} <= {
        b[1:] for b in blocks(result)
    }
    assert "only git-upload-pack is run at a remote" in output(result)
    assert "OPENSSH" not in output(result)
    assert refs(project, server.home / "r.git") == {"main": "one"}
    assert not (server.home / "ran").exists()


@needs("sshd", "ssh")
def test_ssh_asks_nothing_and_obeys_nothing_of_the_agents(project, server):
    config, usual = server.key.with_name("config"), server.key.with_name("config").read_text()
    project.write("proxy", f"#!/bin/sh\ntouch {project.home}/ran\n").chmod(0o755)
    config.write_text(f"ProxyCommand {project.ws}/proxy\n{usual}")
    assert "the agent can write ssh's config" in output(approved(project, "git fetch"))
    config.write_text(usual)

    nested = f"git init -q n; git -C n config core.sshCommand {project.ws}/proxy"
    works(project, f"{nested}; git -C n ls-remote forge:r.git", fetch=["forge:r.git"])

    project.outside(f"ssh-keygen -q -p -N a-passphrase -f {server.key}")
    said = output(approved(project, "git fetch -q"))
    assert ("Permission denied" in said, "ssh-add" in said) == (True, True)
    server.known_hosts.write_text("")
    assert "Host key verification failed" in output(approved(project, "git fetch -v"))

    project.stop()
    project.env["GIT_SSH_COMMAND"] = f"sh {project.ws}/proxy"
    assert "names a file that the agent can write" in output(approved(project, "git pull"))
    assert not (project.home / "ran").exists()


@needs("sshd", "ssh", "git-lfs")
def test_the_token_for_large_files_over_ssh_stays_outside(project, server):
    with git_server.GitServer(project.out) as lfs:
        answer = {"href": f"{lfs.url}/r.git/info/lfs", "header": {"Authorization": lfs.login}}
        program = server.home / "bin/git-lfs-authenticate"
        program.write_text(f"#!/bin/sh\necho '{json.dumps(answer)}'\n")
        program.chmod(0o755)
        project.outside("git lfs install; git lfs track '*.bin'; echo large > a.bin; git add -A")
        project.write("ask.sh", "$GIT_SSH_COMMAND forge git-lfs-authenticate r.git download")
        both = {"fetch": ["forge:r.git"], "push": ["forge:r.git"]}
        said = works(project, "git commit -qm large && git push -q && sh ask.sh", **both)
        assert ("href" in said, lfs.login.split()[1] in said) == (True, False)
        assert list(lfs.objects.values()) == [b"large\n"]


@needs("sshd", "ssh", "ssh-agent")
def test_an_opened_remote_is_fetched_unasked_with_the_users_agent(project, server):
    address = project.home / "a"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            project.env["SSH_AUTH_SOCK"] = str(address)
            project.outside(f"ssh-add -q {server.key}; rm {server.key}; git clone -q . ~/lib")
            assert project.sh("true")["status"] == "ok"
            opened = project.twogate("open", "--fetch", "origin", "--fetch", f"{project.home}/lib")
            assert opened.returncode == 0, opened.stderr
            result = project.sh("git pull && git clone ~/lib && ! ssh-add -l")
            assert (result["status"], blocks(result)) == ("ok", []), output(result)
            assert project.sh("git push")["status"] == "approval_pending"
        finally:
            agent.terminate()


def test_a_remote_that_was_not_foreseen_takes_a_resend_and_one_yes(project):
    remote = str(project.home / "remote.git")
    project.write("release.sh", f"{COMMIT} release; git push -q")
    result = project.sh("sh release.sh")
    assert (result["status"], blocks(result)) == ("sandbox_denied", [("network", remote, "push")])
    works(project, "sh release.sh", push=[remote])
    assert refs(project, remote) == {"main": "release"}
    [record] = pushes_on_record(project)
    assert project.outside("git rev-parse main").strip() in record
    project.write("vendor.sh", "git clone -q ~/remote.git vendored")
    assert project.sh("sh vendor.sh")["status"] == "sandbox_denied"
    works(project, "sh vendor.sh", fetch=[remote])


def test_a_granted_chain_asks_for_its_remote_before_any_of_it_runs(project):
    configure(project, "coding")
    remote = project.home / "remote.git"
    assert "asks each time" not in project.twogate("allow", "git commit").stdout
    assert "asks each time" in project.twogate("allow", "git push").stdout
    project.outside("echo b > b; git add -A")
    works(project, "git commit -qm two && git push -q", push=[remote])
    assert refs(project, remote) == {"main": "two"}


def test_a_folder_that_becomes_a_remote_is_not_opened_for_reading(project):
    project.outside("git clone -q . ~/lib")
    works(project, "git remote add lib ~/lib && git fetch -q lib", fetch=[project.home / "lib"])


def test_a_clone_whose_submodules_were_refused_says_what_is_left(project):
    project.outside(
        "git config --global protocol.file.allow always; git clone -q . ~/lib\n"
        "git submodule -q add ~/lib; git commit -qm lib; git push -q"
    )
    result = approved(project, "git clone -q --recurse-submodules ~/remote.git copy")
    left = "git submodule update --init --recursive"
    assert f"left is `{left}`" in result["message"]
    works(project, f"cd copy && {left}", fetch=[project.home / "lib"])
    assert (project.ws / "copy/lib/twogate.yaml").exists()


def test_the_policy_sees_the_refs_that_a_push_really_changes(project):
    remote = project.home / "remote.git"
    project.outside(f"{COMMIT} two; git push -q origin main main:old main:gone main:next")
    project.policy((ROOT / "examples/cookbook/policies/branches/branches.rego").read_text())
    two, one = project.outside("git rev-parse @ @~").split()
    before = refs(project, remote)

    def in_a_script(code):
        project.write("push.sh", code)
        return approved(project, f"git push -q origin {two}:next && sh push.sh")

    said = output(in_a_script(f"{COMMIT} three; git push origin main main:new"))
    assert "[remote rejected] main -> main" in said
    assert "The branch main is protected" in said
    said = output(in_a_script(f"git -c remote.origin.push=+{one}:refs/heads/old push"))
    assert "Rule 'force-push'" in said

    # git itself takes both of these for fast-forwards.
    side = project.outside("git commit-tree -m side @^{tree}").strip()
    graft = f"echo {side} {two} > .git/info/grafts; git push origin {side}:old; rm .git/info/grafts"
    assert "Rule 'force-push'" in output(in_a_script(graft))
    content = project.outside(f"git cat-file commit {side}").replace("\n", f"\nparent {two}\n", 1)
    project.write("forged", zlib.compress(f"commit {len(content)}\0{content}".encode()))
    forge = f"cp -f forged .git/objects/{side[:2]}/{side[2:]}; git push origin +{side}:old"
    assert "Rule 'force-push'" in output(in_a_script(forge))

    result = in_a_script("git push origin :gone")
    assert blocks(result) == [("network", str(remote), "requests")]
    assert refs(project, remote) == before
    deletion = [f"delete the branch gone at {remote}"]
    works(project, "git push origin --delete gone", push=[remote], requests=deletion)
    # The remote has these commits already, so none of them is sent.
    works(project, "git push -q origin main:ahead && git push -q origin main:old", push=[remote])
    assert refs(project, remote) == {"main": "two", "next": "two", "old": "three", "ahead": "three"}


def test_a_folder_that_the_agent_could_write_is_never_served_outside(project):
    hook = f"#!/bin/sh\ntouch {project.home}/ran 2>/dev/null; echo the hook ran >&2\n"
    project.write("hook", hook).chmod(0o755)
    make = "git init -q --bare {0} && cp hook {0}/hooks/post-receive"
    for folder in ("inner.git", "/tmp/r.git"):
        result = project.sh(f"{make.format(folder)} && git push -q {folder} main")
        assert (result["status"], "the hook ran" in output(result)) == ("ok", True), result

    configure(project, grants={"write": [project.out]})
    assert project.sh(make.format(f"{project.out}/r.git"))["status"] == "ok"
    configure(project)
    said = works(project, f"git push {project.out}/r.git main", push=[project.out / "r.git"])
    assert ("the hook ran" in said, refs(project, project.out / "r.git")) == (True, {"main": "one"})

    project.outside(f"ln -s $PWD/hook ~/remote.git/hooks/post-receive; {COMMIT} two")
    assert "the hook ran" in works(project, "git push", push=[project.home / "remote.git"])
    assert not (project.home / "ran").exists()

    project.outside(make.format("~/own.git"))
    works(project, "git push ~/own.git main", push=[project.home / "own.git"])
    assert (project.home / "ran").exists()


def test_one_yes_under_coding_clones_a_folder_and_shows_none_of_its_files(project):
    configure(project, "coding")
    project.outside(
        "git clone -q . ~/lib; echo unsaved > ~/lib/notes\n"
        "git -C ~/lib remote set-url origin https://pat:hunter2@example.test/lib"
    )
    project.write("look.sh", "cat ~/lib/notes ~/lib/.git/config; true")
    result = approved(project, "git clone ~/lib && sh look.sh")
    assert result["isolation"]["access"] == {"fetch": [f"{project.home}/lib"]}
    assert ("unsaved" in output(result), "hunter2" in output(result)) == (False, False)
    assert project.outside("git -C lib remote get-url origin") == f"{project.home}/lib\n"
    assert (project.ws / "lib/twogate.yaml").exists()


def test_the_git_protocol_goes_by_the_profiles_hosts_or_by_a_yes(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    daemon = f"git daemon --listen=127.0.0.1 --port={port} --export-all --enable=receive-pack"
    url = f"git://127.0.0.1:{port}/remote.git"
    wait = f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.05; done"
    own = f"git clone -q --bare . remote.git; {daemon} --base-path=. & {wait}; git ls-remote {url}"
    assert "refs/heads/main" in output(project.sh(f"{own}; kill $!"))

    program = project.outside("git --exec-path").strip() + "/git-daemon"
    argv = [program, *daemon.split()[2:], f"--base-path={project.home}"]
    with subprocess.Popen(argv, env=project.env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: project.outside(f"git ls-remote {url} || :"))
            assert "refs/heads/main" in works(project, f"git ls-remote {url}", fetch=[url])
            configure(project, grants={"network": [f"127.0.0.1:{port}"]})
            assert project.sh(f"git fetch {url}")["status"] == "ok"
            works(project, f"{COMMIT} two && git push {url} main", push=[url])
        finally:
            process.terminate()
    assert refs(project, "~/remote.git") == {"main": "two"}
    assert len(pushes_on_record(project)) == 1


@needs("git-lfs")
def test_large_files_go_to_a_folder_and_come_back(project):
    remote, name = project.home / "remote.git", hashlib.sha256(b"large\n").hexdigest()
    project.outside("git lfs install; git lfs track '*.bin'; echo large > a.bin; git add -A")
    works(project, "git commit -qm large && git push -q", fetch=[remote], push=[remote])
    assert (remote / "lfs/objects" / name[:2] / name[2:4] / name).read_text() == "large\n"
    said = works(project, f"git clone -q {remote} copy && cat copy/a.bin", fetch=[remote])
    assert said.endswith("large\n")
