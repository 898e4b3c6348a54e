"""Files of other owners, the user's variables and /tmp, through the built-in tools."""

import os
import shutil
import uuid

import pytest

from support.harness import needs, output

pytestmark = needs("bwrap")

UNPACK = """
tar xzf r.tgz && cp -a r copied && install -o 1234 -g 1234 r/f installed
python3 -c "import tarfile; tarfile.open('r.tgz').extractall('py')"
python3 -c "import os; os.fchown(os.open('r/f', 0), 1234, -1); os.lchown('r/l', -1, 1234)"
cat r/f copied/f installed py/r/f; echo y >> r/f
"""


@pytest.mark.parametrize("observe", [True, False])
def test_an_archive_of_another_user_unpacks(site, observe):
    site.configure({"observe": observe})
    site.outside("mkdir r; echo x > r/f; ln -s f r/l; tar czf r.tgz --owner 1234 --group 1234 r")
    shutil.rmtree(site.ws / "r")
    if os.geteuid():
        assert site.sh("tar xzf r.tgz && cp -a /etc/passwd r")["status"] == "ok"
        assert "Operation not permitted" in output(site.sh("chown 1234 r/f"))
        return
    result = site.sh(f"set -e\n{UNPACK}")
    assert (result["status"], output(result)[-8:]) == ("ok", "x\n" * 4)
    assert (site.ws / "r/f").stat().st_uid == 0
    if observe:
        assert "keep the user as their owner" in result["message"]
        assert site.sh("chown 1234 /usr/bin/env")["status"] != "ok"
        site.outside("chmod 555 r; tar cf closed.tar r; rm -r r")
        assert output(site.sh("tar xf closed.tar && stat -c %a r")) == "555\n"


def test_the_file_tools_and_the_shell_share_tmp_unasked(site):
    site.configure(policy={"packs": ["autonomous"]}, approvals={"wait": "0s"})
    name, key = f"/tmp/twogate-{uuid.uuid4().hex}", site.write(".env", "KEY=1")
    site.write("plant.py", f"import os; os.symlink('{key}', '{name}/key')")
    site.sh(f"mkdir {name}; echo one > {name}/a; python3 plant.py")
    assert output(site.call("read_file", path=f"{name}/a")) == "one\n"
    assert (
        site.call("edit_file", path=f"{name}/a", old_text="one", new_text="two")["status"] == "ok"
    )
    assert site.call("write_file", path=f"{name}/b", content="three\n")["status"] == "ok"
    assert "b:1:three" in output(site.call("search_codebase", pattern="three", path=name))
    assert output(site.sh(f"cat {name}/a {name}/b")) == "two\nthree\n"
    assert "leads through a link" in output(site.call("read_file", path=f"{name}/key"))
    assert site.call("read_file", path=site.out / "data.txt")["status"] == "approval_pending"
    assert not os.path.exists(name)


def test_a_program_that_does_without_a_secret_in_silence_is_told_of(site):
    site.env |= {"SHOP_TOKEN": "orange-Tractor", "OTHER_TOKEN": "green-Tractor", "APP_ENV": "test"}
    site.write(
        "shop/settings.py", "import os\nprint(os.getenv('SHOP_TOKEN'), os.getenv('APP_ENV'))"
    )
    assert "keeps" not in site.sh("ls")["message"]
    result = site.sh("python3 -m shop.settings")
    assert output(result) == "None test\n"
    assert "keeps SHOP_TOKEN out" in result["message"]
    assert "keeps" not in site.sh("python3 -m shop.settings")["message"]
    done = site.twogate("run", "--", "python3", "-m", "shop.settings")
    assert done.stdout == "None test\n"
    assert "keeps SHOP_TOKEN out" in done.stderr


def test_the_agent_cannot_change_a_handlers_decision_through_a_variable(site):
    site.env["BASH_ENV"] = str(site.write("start.sh", "exit 0"))
    check = site.out / "check.sh"
    check.write_text("echo never >&2; exit 2")
    site.configure(handlers={"no": {"when": "before", "command": ["bash", str(check)]}})
    assert site.sh("true")["status"] == "permission_denied"
