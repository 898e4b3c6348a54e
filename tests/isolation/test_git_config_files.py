"""git's config files are read as git reads them, and lose only their credentials."""

import random
import subprocess

import pytest

from support.harness import needs
from twogate.isolation.git_config import as_text, entry_of, parse
from twogate.isolation.plan.user_git.credentials import code_holds_secret, without_credentials

TOKEN = "ghp_" + "a1B2c3D4e5" * 4
PIECES = (
    *("\n", "\n", "\r\n", " ", "\t", '"', '""', "\\\n", "\\n", '\\"', "\\\\", "\\q", "#", ";"),
    *("=", "\nKey = ", "\nflag", "a b", "é", "\n[Sec]", '\n[a "B.\\"c"]', "\n[old.Style] k="),
)


def as_git_reads(text):
    argv = ["git", "config", "--file", "-", "--list", "--null"]
    done = subprocess.run(argv, input=text.encode(), capture_output=True, cwd="/")
    pairs = (each.partition("\n") for each in done.stdout.decode().split("\0")[:-1])
    entries = tuple(entry_of(key, value if has else None) for key, has, value in pairs)
    return None if done.returncode else entries


@needs("git")
def test_files_are_read_and_written_as_git_does():
    chance, valid = random.Random(3), 0
    for _ in range(200):
        text = "[s]\nk = " + "".join(chance.choices(PIECES, k=chance.randint(1, 7)))
        entries, bad_line = parse(text)
        expected = as_git_reads(text)
        # Whether a tab between words becomes a space depends on git's version.
        if "\t" not in text or expected is None:
            assert (None if bad_line else entries) == expected, repr(text)
        assert parse(as_text(entries)).entries == entries
        valid += expected is not None
    assert valid > 50


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("credential.helper", "!f() { echo password=hunter2; }; f"),
        ("http.https://example.com/.extraHeader", "X-Company: hunter2"),
        ("http.cookieFile", "~/hunter2"),
        ("http.proxy", "pat:hunter2@proxy.example:3128"),
        ("url.https://pat:hunter2@example.com/.insteadOf", "ex:"),
        ("url.https://hunter2@example.com/.insteadOf", "ex:"),
        ("remote.origin.url", "https://pat:hun/hunter2@example.com/a.git"),
        ("lfs.url", "https://example.com/lfs?access_token=hunter2hunter2"),
        ("sendemail.smtpPass", "hunter2"),
        ("github.oauth-token", "hunter2"),
        ("acme.openaiKey", "hunter2"),
        ("acme.note", TOKEN + " hunter2"),
        ("acme.id", "hunter2Xq7Zp2Lm9Xc4Vb8"),
        ("alias.pr", "!GH_TOKEN=hunter2 gh pr list"),
        ("alias.ci", "!curl -H 'Authorization: Bearer hunter2' example.com"),
        ("alias.up", "!curl -s -u pat:hunter2 example.com"),
        ("filter.crypt.clean", "openssl enc -aes-256-cbc -pass pass:hunter2"),
    ],
)
def test_a_credential_is_taken_out(key, value):
    assert "hunter2" not in as_text(without_credentials((entry_of(key, value),)))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("user.signingKey", "3AA5C34371567BD2"),
        ("user.email", "1a2b3c4d5e6f7g8h+pat@users.noreply.example.com"),
        ("commit.gpgSign", None),
        ("url.ssh://git@example.com/.insteadOf", "https://example.com/"),
        ("url.git@example.com:.pushInsteadOf", "https://example.com:8443/@pat/"),
        ("alias.token", "!gh auth token"),
        ("alias.all", "diff 4b825dc642cb6eb9a060e54bf8d69288fbee4904 HEAD"),
        ("alias.lg", "log --graph --pretty=format:'%Cred%h%Creset %s' --author=pat"),
        ("alias.pr", '!GH_TOKEN="$(pass gh)" gh pr list'),
        ("filter.lfs.process", "git-lfs filter-process"),
        ("core.hooksPath", "/var/tmp/a1b2c3d4e5f6g7/hooks"),
        ("secrets.patterns", "(A3T[A-Z0-9]|AKIA)[A-Z0-9]{16}"),
        ("trailer.sign.key", "Signed-off-by"),
        ("gpg.ssh.defaultKeyCommand", "ssh-add -L"),
        ("http.emptyAuth", "true"),
    ],
)
def test_any_other_setting_is_kept(key, value):
    assert without_credentials(entries := (entry_of(key, value),)) == entries


def test_a_hook_that_looks_for_secrets_is_not_taken_to_hold_one():
    assert not code_holds_secret(
        "FOUND_SECRET=false\ngrep -E 'password=.+|token=[a-z]+|AKIAIOSFODNN7EXAMPLE' \"$f\"\n"
        'grep -e "-----BEGIN RSA PRIVATE KEY-----" && echo "Found a secret: remove it"\n'
    )
