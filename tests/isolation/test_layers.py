"""A project's layer shows the user's caches, keeps what commands add, and changes none of them."""

import json
import os
import shutil
import time

import pytest

from support.harness import eventually, needs, output
from support.serving import Service
from twogate.isolation.layers.own_code import unlink_from_cache
from twogate.isolation.layers.settings_files import without_credentials

pytestmark = needs("bwrap")

REPOSITORY = "~/.m2/repository"


def said(site, command, **beside):
    result = site.sh(command, **beside)
    assert result["status"] == "ok", result
    return output(result).partition("[twogate]")[0].split()


def layers(site):
    return list((site.state / "private" / "layers").glob("*"))


def kept(site, name):
    return [path for layer in layers(site) for path in layer.rglob(name)]


@pytest.fixture
def cache(site):
    site.outside(f"mkdir -p {REPOSITORY}/lib/1; echo theirs > {REPOSITORY}/lib/1/jar")
    return site.home / ".m2/repository"


def test_the_agent_cannot_alter_the_users_caches(site, cache):
    before = site.outside("find ~ -printf '%p %m %s %T@\\n'")
    changes = "echo mine >> lib/1/jar; chmod 0 lib/1/jar; rm -r lib; echo new > new"
    assert said(site, f"cd {REPOSITORY}; cat lib/1/jar; {changes}; ls") == ["theirs", "new"]
    said(site, "echo fresh > ~/.cache/pip/wheel")
    site.configure({"extends": "read-only"})
    found = said(site, f"cat {REPOSITORY}/* ~/.cache/pip/wheel", session_id="another")
    assert found == ["new", "fresh"]
    assert site.outside("find ~ -printf '%p %m %s %T@\\n'") == before


def test_the_next_command_finds_what_the_user_installs(site, cache):
    site.outside("mkdir -p ~/.cache/pre-commit; echo one > ~/.cache/pre-commit/db.db")
    said(site, f"cd {REPOSITORY}; ! ls lib/2 other; ls lib; mkdir both; touch both/mine")
    said(site, ": >> ~/.cache/pre-commit/db.db; echo mine > ~/.cache/pip/mine")
    site.outside(f"cd {REPOSITORY}; mkdir lib/2 other both; touch both/theirs")
    site.outside("echo two > ~/.cache/pre-commit/db.db")
    found = said(site, f"cd {REPOSITORY}; ls -d lib/2 other both/*; cat ~/.cache/pre-commit/db.db")
    assert found == ["both/mine", "both/theirs", "lib/2", "other", "two"]

    site.outside("mkdir ~/.cache/pip; touch ~/.cache/pip/theirs")
    assert said(site, "ls ~/.cache/pip") == ["mine", "theirs"]
    site.outside(f"rm -r {REPOSITORY}; mkdir -p {REPOSITORY}/afresh")
    assert said(site, f"ls {REPOSITORY}") == ["afresh"]


def test_gateways_share_one_mount_which_outlives_the_first(site, cache):
    mount = f"awk '$5 == \"{cache}\" {{print $3}}' /proc/self/mountinfo"
    device = said(site, f"{mount}; test ! -e {REPOSITORY}/new")
    first, site.process = site.process, None
    assert said(site, f"{mount}; touch {REPOSITORY}/new") == device
    site.process = first
    said(site, f"test -e {REPOSITORY}/new")
    first.kill()
    first.wait()
    site.process = None
    assert said(site, f"{mount}; test -e {REPOSITORY}/new") == device


def test_what_an_overlay_refuses_is_done_by_hand(site, cache):
    site.outside("mkdir -p ~/.cache/uv/a")
    script = "import os; os.rename('lib', 'moved'); print(os.listdir(), open('moved/1/jar').read())"
    assert said(site, f'cd {REPOSITORY}; python -c "{script}"') == ["['moved']", "theirs"]
    assert said(site, "rm -r ~/.cache/uv ~/.m2/repository && ls ~/.cache/uv") == []
    assert (cache / "lib/1/jar").exists()


def test_a_cache_of_another_group_can_be_written(site, cache):
    others = [1234] if os.geteuid() == 0 else set(os.getgroups()) - {os.getgid()}
    for group in list(others)[:1]:
        site.outside(f"chgrp -R {group} {REPOSITORY}")
    assert said(site, f"cd {REPOSITORY}/lib/1; echo a >> jar; echo b > new; cat jar new") == [
        *("theirs", "a", "b")
    ]


def test_variables_and_settings_move_a_cache_but_never_open_home(site):
    site.env |= {"GOCACHE": f"{site.out}/go", "PIP_CACHE_DIR": str(site.home)}
    site.outside("mkdir $OUT/go $OUT/npm; touch $OUT/go/a $OUT/npm/b ~/diary")
    site.outside("echo cache=$OUT/npm > ~/.npmrc")
    assert said(site, "touch $OUT/go/c; ls $OUT/go/* $OUT/npm/* | wc -l; ! ls ~/diary")[0] == "3"
    assert os.listdir(site.out / "go") == ["a"]


def test_the_agent_cannot_read_a_credential_beside_a_cache(site, cache):
    site.configure(secrets=[f"{REPOSITORY}/private"])
    site.outside(f"""
        mkdir -p ~/.cargo/registry ~/.gradle/{{caches,daemon}} ~/.cache/huggingface ~/.config/pip
        mkdir {REPOSITORY}/private; cd
        for file in .cargo/credentials.toml .gradle/daemon/log .cache/huggingface/token \\
            .m2/settings-security.xml .m2/repository/private/jar; do echo hunter2 > $file; done
        printf 'registry=https://npm.example/\\n//npm.example/:_authToken=hunter2\\n' > .npmrc
        printf '[global]\\nindex-url = https://me:hunter2@pip.example/\\n' > .config/pip/pip.conf
    """)
    everything = output(site.sh("mv ~/.m2/repository/private{,2}; grep -rs '' ~"))
    assert "hunter2" not in everything
    assert "registry=https://npm.example/" in everything
    assert "index-url = https://pip.example/" in everything
    site.outside("echo registry=https://next.example/ > ~/.npmrc")
    assert said(site, "cat ~/.npmrc") == ["registry=https://next.example/"]
    # Taken for a secret that has just been saved, the copy would have the sandbox rebuilt.
    site.sh("sleep 600 & echo $! > pid; sleep 1")
    assert site.sh("grep -q 600 /proc/$(cat pid)/cmdline")["exit_code"] == 0


def test_the_agent_cannot_plant_a_program_for_a_handler(site):
    site.env["PATH"] = f"{site.home}/.local/bin:{site.env['PATH']}"
    program = site.home / ".local/bin/judge"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\ncat > /dev/null; echo theirs >> judged\n")
    program.chmod(0o755)
    site.configure(handlers={"judge": {"when": "before", "command": "judge", "profile": "test"}})
    said(site, "sed -i s/theirs/mine/ ~/.local/bin/judge; judge < /dev/null")
    said(site, "true")
    assert (site.ws / "judged").read_text().split() == ["theirs", "mine", "theirs"]


def test_a_write_in_place_does_not_reach_a_hard_linked_cache(site, cache):
    jar = cache / "lib/1/jar"
    (site.ws / "node_modules").mkdir()
    for name in ("node_modules/a", "node_modules/b", "node_modules/c", "node_modules/d", "e"):
        os.link(jar, site.ws / name)
    mode = jar.stat().st_mode
    changes = "echo a >> node_modules/a; mv node_modules/b b; echo b > b; chmod 700 node_modules/c"
    assert said(site, f"{changes}; cat node_modules/a b") == ["theirs", "a", "b"]
    assert site.call("write_file", path="e", content="e")["status"] == "ok"
    site.sh("exec 7< node_modules/d; rm node_modules/d; echo d > /proc/self/fd/7")
    assert (jar.read_text(), jar.stat().st_mode) == ("theirs\n", mode)
    # Links that lie wholly in the workspace are the command's own.
    assert said(site, "mkdir x; echo 1 > one; ln one x/two; echo 2 >> x/two; cat one") == ["1", "2"]


def test_twogates_own_code_is_parted_from_uvs_cache(site):
    cached, packages = site.write("cached.py", "theirs"), site.out / "lib/python3/site-packages"
    packages.mkdir(parents=True)
    (site.out / "pyvenv.cfg").write_text("home = /usr/bin\nuv = 0.9.0\n")
    os.link(cached, packages / "module.py")
    unlink_from_cache(site.out)
    cached.write_text("planted")
    assert (packages / "module.py").read_text() == "theirs"


def test_principals_share_no_layer_and_erasure_clears_one(site, cache):
    service = Service(site)
    ann, bob = service.token("ann", "agent"), service.token("bob", "agent")

    def run(who, command):
        call = {"name": "run_shell_command", "arguments": {"command": command}, "session_id": "s"}
        return output(service.post(who, "/v1/calls", call)).split()

    assert run(ann, f"cd {REPOSITORY}; touch ann; ls")[:2] == ["ann", "lib"]
    assert run(bob, f"cd {REPOSITORY}; touch bob; ls")[:2] == ["bob", "lib"]
    assert site.twogate("audit", "erase", "--principal", "ann", "--yes").returncode == 0
    assert (len(kept(site, "ann")), len(kept(site, "bob"))) == (0, 1)
    assert run(ann, f"ls {REPOSITORY}") == ["lib"]


def layer_check(site):
    lines = map(json.loads, site.twogate("doctor", "--json").stdout.splitlines())
    return next(line for line in lines if line["check"] == "layer")


def test_a_layer_is_bounded_shown_and_cleared(site, cache):
    site.configure(limits={"layer": "2MiB"})
    said(site, f"head -c 3000000 /dev/zero > {REPOSITORY}/big; touch ~/.cache/pip/small")
    check = layer_check(site)
    assert (check["status"], "takes 3." in check["detail"]) == ("ok", True), check
    site.stop()
    [layer] = layers(site)
    (layer / "measured").unlink()
    eventually(lambda: "`limits.layer`" in json.dumps(site.sh("true")))
    assert said(site, f"ls {REPOSITORY}; ls ~/.cache/pip") == ["lib", "small"]
    eventually(lambda: not kept(site, "big"))

    assert site.twogate("layer", "clear").returncode == 0
    assert said(site, f"ls {REPOSITORY}; ls ~/.cache/pip") == ["lib"]


def test_layers_of_projects_that_are_gone_or_long_unused_are_removed(site):
    month_ago = time.time() - 31 * 24 * 3600
    for name, workspace in (("gone", site.out / "gone"), ("old", site.out), ("kept", site.out)):
        (layer := site.state / "private/layers" / name).mkdir(parents=True)
        (layer / "project.json").write_text(json.dumps({"workspace": str(workspace)}))
    os.utime(layer.with_name("old") / "project.json", (month_ago, month_ago))
    site.state.chmod(0o700)
    said(site, "true")
    eventually(lambda: {"gone", "old", "kept"} & {each.name for each in layers(site)} == {"kept"})


def test_without_overlays_a_private_cache_lasts_and_doctor_says_so(site, cache):
    # This bubblewrap starts sandboxes, and gives the layer no namespace.
    (site.out / "bin").mkdir()
    (bwrap := site.out / "bin/bwrap").write_text(
        '#!/bin/sh\n[ "$*" = "${*%read line}" ] || { echo refused >&2; exit 1; }\n'
        f'exec {shutil.which("bwrap")} "$@"\n'
    )
    bwrap.chmod(0o755)
    site.env["PATH"] = f"{bwrap.parent}:{site.env['PATH']}"
    site.outside("mkdir -p ~/.local/share/pnpm/{store,global}")
    said(site, f"touch {REPOSITORY}/mine; cd ~/.local/share/pnpm; touch store/a && ls global")
    site.stop()
    assert said(site, f"ls {REPOSITORY}", session_id="later") == ["mine"]
    check = layer_check(site)
    assert (check["status"], check["cause"]) == ("warn", "no_overlays")
    assert "refused" in check["detail"]
    assert os.listdir(cache) == ["lib"]


def test_an_active_environment_is_layered_and_a_mount_in_it_hides_nothing(site):
    site.outside("mkdir -p $OUT/env/ssl; echo '-----BEGIN CERTIFICATE-----' > $OUT/env/ssl/ca")
    site.configure(secrets=[f"{site.out}/env/ssl/ca"])
    site.env["CONDA_PREFIX"] = f"{site.out}/env"
    said(site, "touch $CONDA_PREFIX/new; ! cat $CONDA_PREFIX/ssl/ca")
    site.configure()
    assert said(site, "ls $CONDA_PREFIX; wc -l < $CONDA_PREFIX/ssl/ca") == ["new", "ssl", "1"]
    assert os.listdir(site.out / "env") == ["ssl"]


def test_a_whole_program_has_the_layer_too(site, cache):
    said(site, f"touch {REPOSITORY}/mine")
    assert site.twogate("run", "--", "ls", str(cache)).stdout.split() == ["lib", "mine"]


def test_a_search_for_a_writable_package_json_is_no_block(site):
    script = "import os\ntry: os.open('../package.json', os.O_RDWR)\nexcept OSError: 0"
    site.write("probe.py", script)
    assert site.sh("python probe.py")["isolation"]["blocked"] == []
    assert site.sh("echo {} > ../package.json")["status"] == "sandbox_denied"


def test_a_short_token_in_a_conda_channel_is_left_out():
    kept = without_credentials(".condarc", "channels: [https://conda.example/t/ab-12/team]")
    assert kept.text == "channels:\n- https://conda.example/team\n"
