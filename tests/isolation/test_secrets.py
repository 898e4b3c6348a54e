"""Hidden files, and the index that finds them."""

import os
import random
import shutil

import pytest

from support.harness import blocks, needs, output
from twogate.config.settings import Settings
from twogate.errors import ConfigError
from twogate.isolation.inside import inotify
from twogate.isolation.plan.secret_index import SecretIndex
from twogate.isolation.secrets import Secrets

pytestmark = needs("bwrap", "git")

COMMIT = "git -c user.name=T -c user.email=t@example.invalid commit -qm c"


def is_hidden(site, name):
    result = site.sh(f"cat '{name}'")
    assert (result["status"] == "ok") is ("s3cret" in output(result))
    return result["status"] == "sandbox_denied"


def test_default_patterns_and_the_users_changes(site):
    hidden = [".env", "a b/.env.local", "lib/x/key.pem", "config/prod.key", "vault/a/b"]
    shown = [".env.example", ".env.test", "environment", "other/prod.key", "py/.env/bin/activate"]
    for name in hidden + shown:
        site.write(name, "s3cret")
    site.configure(secrets=["config/prod.key", "!.env.test", "vault/"])
    assert [name for name in hidden + shown if is_hidden(site, name)] == hidden


def test_a_secret_that_appears_or_is_replaced_is_hidden_from_the_next_call(site):
    site.sh("true")
    site.write("new/deep/.env", "s3cret")
    assert is_hidden(site, "new/deep/.env")
    site.outside("rm new/deep/.env; echo s3cret > new/deep/.env")
    assert is_hidden(site, "new/deep/.env")


@pytest.mark.parametrize(
    "trick",
    [
        "mv api moved",
        "mv api/.env plain",
        "ln api/.env plain",
        "cp -rL api copy",
        "mv config moved",
        "chmod 100 api",
        "ln -s api/.env granted",
        "git init -q; git update-index --add "
        "--cacheinfo 100644,$(git hash-object -w /dev/null),api/.env",
    ],
)
def test_no_call_can_uncover_a_secret_for_the_next(site, trick):
    site.write("api/.env", "s3cret")
    site.write("config/prod.key", "s3cret")
    site.configure({"read": ["granted"]}, secrets=["config/prod.key"])
    site.sh(trick)
    for _ in range(2):
        assert "s3cret" not in output(
            site.sh("chmod 700 api; cat api/.env */.env */*.key *; grep -r s3 .")
        )
        site.stop()
    site.outside("chmod -R u+rwx .")


def test_a_hidden_file_cannot_be_overwritten_and_that_is_told(site):
    secret = site.write(".env", "s3cret")
    for command in ("echo x > .env", "rm .env", "touch a; mv a .env"):
        result = site.sh(command)
        assert (result["status"], blocks(result)[0][:2]) == (
            "sandbox_denied",
            ("fs_write", str(secret)),
        )
    assert secret.read_text() == "s3cret"


def test_a_hidden_file_does_not_trip_searches_or_git(site):
    site.write(".env", "KEY=s3cret")
    site.write("a.txt", "KEY=plain\n")
    for command, expected in (
        ("grep -r KEY .", "./a.txt:KEY=plain\n"),
        ("grep -R KEY .", "./a.txt:KEY=plain\n"),
        (f"git init -q; git add -A && {COMMIT} && git ls-files .env", ""),
    ):
        result = site.sh(command)
        assert (result["status"], blocks(result), output(result)) == ("ok", [], expected)


def test_a_program_that_misses_its_env_file_is_pointed_to_it(site):
    site.write(".env", "KEY=s3cret")
    site.write("app.py", "import dotenv, os\ndotenv.load_dotenv()\nprint(os.environ['KEY'])\n")
    assert blocks(site.sh("python app.py")) == [("fs_read", f"{site.ws}/.env", "read")]
    site.configure({"read": [".env"]})
    assert output(site.sh("python app.py")) == "s3cret\n"
    assert site.sh("echo x > .env")["status"] == "sandbox_denied"


def test_certificates_and_what_git_already_holds_are_not_hidden(site):
    site.write(".venv/cacert.pem", "-----BEGIN CERTIFICATE-----\ns3cret")
    site.write("both.pem", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\ns3cret")
    site.write(".env.development", "s3cret")
    site.outside(f"git init -q; git add .env.development; {COMMIT}")
    names = (".venv/cacert.pem", "both.pem", ".env.development")
    assert [is_hidden(site, name) for name in names] == [False, True, False]
    site.write(".env.development", "s3cret that was never committed")
    assert is_hidden(site, ".env.development")


def test_secrets_in_a_granted_folder_stay_hidden_unless_named(site):
    for name in (".ssh/id_work", ".ssh/known_hosts", "project/.env", "notes"):
        site.write(site.home / name, "s3cret")
    site.configure({"read": ["~", "~/.ssh/known_hosts"]})
    names = (".ssh/id_work", ".ssh/known_hosts", "project/.env", "notes")
    assert [is_hidden(site, site.home / name) for name in names] == [True, False, True, False]


def test_a_hard_link_to_a_secret_is_hidden_wherever_it_goes(site):
    for name in (".env", "vault/a/b", site.home / ".ssh/id_work", "plain"):
        site.write(name, "s3cret")
    site.write("empty/.env", "")
    site.configure(secrets=["vault/"])
    site.sh("true")
    site.outside("mkdir d $OUT/far; ln .env d/one; ln .env $OUT/far/two; ln vault/a/b three")
    site.outside("ln ~/.ssh/id_work four; ln plain twin; ln empty/.env index.js")
    names = ["d/one", "three", "four"]
    assert [name for name in (*names, "plain", "twin") if is_hidden(site, name)] == names
    assert site.sh("cat index.js && mv d e")["status"] == "ok"
    site.outside("mv $OUT/far .; mv three five")
    assert all(is_hidden(site, name) for name in ("e/one", "far/two", "five"))
    site.outside("rm .env")
    assert not is_hidden(site, "e/one")


def test_the_policy_takes_a_hard_link_to_a_secret_for_one(site):
    for name in ("api/.env", site.home / ".aws/credentials", "plain"):
        site.write(name, "s3cret")
    site.configure(profile="none", policy={"packs": ["coding"]})
    site.outside("ln plain twin")
    assert site.call("read_file", path="twin")["status"] == "ok"
    site.outside("ln api/.env one; ln ~/.aws/credentials two")
    assert site.call("read_file", path="one")["status"] == "permission_denied"
    assert site.sh("cat two")["status"] == "permission_denied"


@pytest.mark.parametrize("notices", ["given", "no watch", "from another machine"])
def test_the_index_agrees_with_a_walk_after_any_changes(tmp_path, monkeypatch, notices):
    if notices == "no watch":
        monkeypatch.setattr(SecretIndex, "_watch", lambda self, path: None)
    elif notices == "from another machine":
        monkeypatch.setattr(inotify, "is_local", lambda opened: False)
        monkeypatch.setattr(inotify, "events", lambda descriptor: ())
    chance, index = (
        random.Random(3),
        SecretIndex(str(tmp_path), Secrets(Settings(tmp_path, tmp_path))),
    )
    for _ in range(150):
        for _ in range(chance.randint(1, 4)):
            folders = [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())]
            one, other = chance.choice(folders), chance.choice(folders) / chance.choice("abc")
            match chance.choice("ffssmmrd"):
                case "f":
                    other.mkdir(exist_ok=True)
                case "s":
                    (one / ".env").touch()
                case "d":
                    (one / ".env").unlink(missing_ok=True)
                case "m" if not other.exists() and one not in other.parents:
                    one.rename(other)
                case "r" if one != tmp_path:
                    shutil.rmtree(one)
        index.refresh()
        assert index.secrets == set(map(os.fspath, tmp_path.rglob(".env")))
    index.close()


@pytest.mark.parametrize("pattern", ["[z-a].key", "key\\", "[key", "key[[:digit:]]"])
def test_a_pattern_that_cannot_be_followed_is_refused(tmp_path, pattern):
    with pytest.raises(ConfigError, match=r"secrets: .*key.* is not a valid pattern"):
        Secrets(Settings(tmp_path, tmp_path, secrets=(pattern,)))
