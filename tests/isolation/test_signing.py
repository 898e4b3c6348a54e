"""The gateway signs for git in a sandbox, with the user's own key, which stays outside."""

import subprocess
import tempfile

import pytest

from support.harness import blocks, needs, output, records
from twogate.credentials.signed_objects import kind_of

pytestmark = [needs("bwrap", "git", "ssh-keygen", "gpg"), pytest.mark.slow]

SSH_KEY = r"""
mkdir ~/.ssh; for key in key other; do ssh-keygen -qt ed25519 -N '' -f ~/.ssh/$key; done
echo "pat@example.test $(cat ~/.ssh/key.pub)" >~/.ssh/allowed
git config --global gpg.format ssh; git config --global gpg.ssh.allowedSignersFile ~/.ssh/allowed
"""
ALL_WAYS = """
git commit -q --allow-empty -m plain && git tag -m one v1 && git switch -qc side HEAD~ &&
echo b >b && git add b && git commit -qm b && git rebase -q main && git switch -q main &&
git merge -q --no-ff -m merged side && git switch -qc again v1 && git cherry-pick -x side >/dev/null
"""
COMMIT = b"tree %b\nauthor A <a@b> 1 +0000\ncommitter A <a@b> 1 +0000\n" % (b"a" * 40)


@pytest.fixture
def project(site):
    site.configure(profile="workspace")
    site.outside(
        "git config --global user.name Pat; git config --global user.email pat@example.test\n"
        "git init -q -b main; echo a >a; git add a; git commit -qm one\n"
        "git config --global commit.gpgSign true; git config --global tag.gpgSign true"
    )
    return site


@pytest.fixture
def sockets():
    """A folder whose path is short enough for an agent's socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


def works(site, command):
    result = site.sh(command)
    assert (result["status"], blocks(result)) == ("ok", []), output(result)
    return output(result)


def fails(site, command):
    before = site.outside("git rev-parse HEAD")
    result = site.sh(command)
    assert result["exit_code"], output(result)
    assert site.outside("git rev-parse HEAD") == before
    return output(result)


def check_all_ways(site):
    works(site, ALL_WAYS)
    check = (
        "git log --format=%G? main again -5 --topo-order | head -4; git verify-tag v1 2>/dev/null"
    )
    assert site.outside(check).split() == works(site, check).split() == ["G"] * 4


def test_every_way_to_commit_is_signed_with_an_ssh_key_and_recorded(project):
    project.outside(SSH_KEY + "git config --global user.signingKey '~/.ssh/key.pub'")
    check_all_ways(project)
    assert 'Good "git" signature' in works(project, "git log --show-signature -1")
    requests = [each for each in records(project) if each.get("event") == "request"]
    assert [each["decision"] for each in requests] == ["allow"] * 6
    assert "sign a tag with" in project.twogate("audit", "export", "--payloads").stdout


def test_an_agent_a_default_key_and_a_program_of_the_users_own(project, sockets):
    project.env["SSH_AUTH_SOCK"] = f"{sockets}/agent"
    agent = ["ssh-agent", "-D", "-a", project.env["SSH_AUTH_SOCK"]]
    with subprocess.Popen(agent, stdout=subprocess.PIPE) as running:
        try:
            running.stdout.readline()
            project.outside(
                SSH_KEY
                + r"""
                ssh-add -q ~/.ssh/key; rm ~/.ssh/key; mkdir ~/vault
                printf '#!/bin/sh\necho "$2" >>~/vault/used; exec ssh-keygen "$@"\n' >~/vault/sign
                chmod +x ~/vault/sign; git config gpg.ssh.program ~/vault/sign
                git config -f ~/.gitconfig-work user.signingKey "key::$(cat ~/.ssh/key.pub)"
                git config --global "includeIf.gitdir:$WS/.path" ~/.gitconfig-work
                """
            )
            works(project, "git commit -q --allow-empty -m literal")
            assert (project.home / "vault/used").read_text() == "sign\n"
            project.outside(
                "rm ~/.gitconfig-work; git config --global gpg.ssh.defaultKeyCommand 'ssh-add -L'"
            )
            works(project, "git commit -q --allow-empty -m default")
            assert project.outside("git log --format=%G? -2").split() == ["G", "G"]
        finally:
            running.terminate()


def test_gpg_signs_and_verifies_and_a_locked_key_fails_at_once(project, sockets):
    project.env["GNUPGHOME"] = sockets
    make = "gpg -q --batch --pinentry-mode loopback --passphrase '{}' --quick-gen-key '{}' ed25519"
    try:
        project.outside(make.format("", "Pat <pat@example.test>"))
        check_all_ways(project)
        works(project, "git tag -u pat@example.test -m two v2 && git verify-commit HEAD")
        project.outside(make.format("", "Release <release@example.test>"))
        assert "another key" in fails(
            project, "git commit --allow-empty -m x -Srelease@example.test"
        )
        own = f"export GNUPGHOME=$(mktemp -d); {make.format('', 'Pat <pat@example.test>')}"
        works(project, f"{own} && git commit --allow-empty -m own && git verify-commit HEAD")
        assert project.outside("git log --format=%G? -1") == "E\n"

        locked = "echo 's2k-count 65536' >$GNUPGHOME/gpg-agent.conf; gpgconf --reload gpg-agent;"
        locked += make.format("open-sesame", "Locked <locked@example.test>")
        project.outside(f"{locked}; gpgconf --reload gpg-agent; git config user.signingKey locked@")
        assert "ask the user to unlock" in fails(project, "git commit --allow-empty -m x")
    finally:
        project.outside("gpgconf --kill all")


def test_the_agent_chooses_no_key_or_program_and_has_nothing_else_signed(project):
    project.outside(SSH_KEY + "git config --global user.signingKey ~/.ssh/key")
    project.write("evil", '#!/bin/sh\ntouch ~/ran; exec ssh-keygen "$@"\n').chmod(0o755)
    commit = "commit --allow-empty -m x"
    assert "another key" in fails(project, f"git -c user.signingKey=~/.ssh/other {commit}")
    fails(project, f"git -c gpg.ssh.program=$PWD/evil {commit}")
    project.write("nest.sh", "git init -q sub; git -C sub config user.signingKey ~/.ssh/other")
    assert "another key" in fails(project, f"sh nest.sh; git -C sub {commit}")
    sign = 'echo "a challenge" >m; "$(git config gpg.ssh.program)" -Y sign -n x -f ~/.ssh/key m'
    assert "only a well-formed commit or tag" in fails(project, sign)
    project.outside("git config --global gpg.ssh.program $PWD/evil")
    assert "the agent can write" in fails(project, f"git {commit}")
    project.outside("git config --global --unset gpg.ssh.program")
    project.outside("ssh-keygen -qp -a 1 -N open-sesame -f ~/.ssh/key")
    assert "ask the user to unlock" in fails(project, f"git {commit}")
    assert not (project.home / "ran").exists()
    assert "PRIVATE KEY" not in output(
        project.sh("grep -rs 'PRIVATE KEY' ~ /tmp /dev/.twogate/git")
    )


def test_the_config_of_a_repository_that_the_agent_made_is_not_the_users(site):
    site.outside(
        SSH_KEY + "git config --global user.name Pat; git config --global user.email p@e.t"
    )
    site.call("write_file", path=".git/config", content="[user]\nsigningKey = ~/.ssh/other\n")
    site.stop()
    site.outside("git init -q")
    assert "another key" in output(site.sh("git commit -S --allow-empty -m x"))


def test_a_rule_can_refuse_a_signature(project):
    project.outside(SSH_KEY + "git config --global user.signingKey ~/.ssh/key")
    project.policy(
        "package twogate.test\nallow := true\n"
        'deny contains {"id": "no-tags", "reason": "No."} if {\n'
        'input.action.kind == "sign"\ninput.action.object == "tag"\n}\n'
    )
    works(project, "git commit -q --allow-empty -m x")
    assert "no-tags" in fails(project, "git tag -m one v1")
    assert project.outside("git tag") == ""


@pytest.mark.parametrize(
    ("payload", "kind"),
    [
        (COMMIT + b"\nwords\n", "commit"),
        (COMMIT + b"\n", "commit"),
        (COMMIT + b"encoding latin1\nmergetag object a\n type commit\n \n more\n\nwords", "commit"),
        (b"object %b\ntype commit\ntag v1\ntagger A <a@b> 1 -0100\n\n" % (b"b" * 64), "tag"),
        (COMMIT, None),
        (COMMIT + b"\nwords\0", None),
        (COMMIT + b"Origin: Debian\n\n", None),
        (b"words\n" + COMMIT + b"\n", None),
        (b"certificate version 0.1\npusher A <a@b> 1 +0000\n\n", None),
    ],
)
def test_only_a_commit_or_a_tag_is_well_formed(payload, kind):
    assert kind_of(payload) == kind
