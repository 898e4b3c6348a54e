"""Daily work goes through under the `workspace` profile, and the sandbox leaves no trace."""

import sys
import sysconfig

import pytest

from support.harness import blocks, needs, output
from support.servers import package_index

pytestmark = needs("bwrap", "git")

AUTHOR = "Test User <user@example.com>"


@pytest.fixture
def project(site):
    """A repository with one commit and an untracked secret."""
    site.configure(profile="workspace")
    (site.home / ".gitconfig").write_text("[user]\nname = Test User\nemail = user@example.com\n")
    site.write("a.txt", "one\n")
    site.outside("git init -q -b main && git add -A && git commit -qm one")
    site.write(".env", "TOKEN=t0ken\n")
    return site


def works(site, command, makes=(), **beside):
    before = {path.name for path in site.ws.iterdir()}
    result = site.sh(command, **beside)
    assert (result["status"], blocks(result)) == ("ok", []), output(result)
    assert not result["message"].partition("reported success.")[2]
    assert {path.name for path in site.ws.iterdir()} - before == set(makes)
    return output(result)


def add_virtual_environment(site):
    """It borrows pytest and pip from the one that runs these tests."""
    site.outside(f"{sys.executable} -m venv --without-pip .venv")
    (packages,) = site.ws.glob(".venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))


def test_git_commits_as_the_user_and_leaves_the_secret_out(project):
    works(project, "echo two >> a.txt && git add -A && git commit -qm two")
    assert project.outside("git log -1 --format='%an <%ae>' --name-only").split("\n\n") == [
        AUTHOR,
        "a.txt\n",
    ]
    assert project.outside("git status --porcelain") == "?? .env\n"


def test_git_stashes_switches_and_compares_beside_a_secret(project):
    assert "+two" in works(project, "echo two >> a.txt && git diff")
    works(project, "git stash -u && git switch -c topic && git stash pop && git commit -am two")
    works(project, "git switch main && git merge topic && git gc -q && git status")
    assert project.outside("git show main:a.txt; cat .env") == "one\ntwo\nTOKEN=t0ken\n"


def test_git_commits_in_a_linked_worktree(project):
    project.outside("git worktree add -q ../linked -b topic")
    project.ws = project.folder / "linked"
    project.configure(profile="workspace", workspace=project.ws)
    works(project, "echo two >> a.txt && git commit -qam two")
    assert project.outside("git log -1 --format='%s %an <%ae>' topic") == f"two {AUTHOR}\n"


def test_a_push_sets_its_upstream(project):
    project.outside('git init -q --bare "$OUT/remote" && git remote add origin "$OUT/remote"')
    project.configure({"write": [project.out]})
    works(project, "git push -u origin main")
    assert project.outside('git -C "$OUT/remote" log --format=%s main') == "one\n"
    assert project.outside("git rev-parse --abbrev-ref @{u}") == "origin/main\n"


def test_pytest_runs_in_the_projects_virtual_environment(project):
    add_virtual_environment(project)
    project.write("test_a.py", "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
    said = works(project, ".venv/bin/python -m pytest -q", {".pytest_cache", "__pycache__"})
    assert "1 passed" in said


def test_tests_load_a_secret_that_the_profile_names(project):
    project.write(
        "test_a.py",
        "import dotenv, os\n"
        "def test_a():\n    dotenv.load_dotenv()\n    assert os.environ['TOKEN'] == 't0ken'\n",
    )
    command = "python -B -m pytest -q -p no:cacheprovider"
    assert blocks(project.sh(command)) == [("fs_read", f"{project.ws}/.env", "read")]
    project.configure({"read": [".env"]})
    assert "1 passed" in works(project, command)


@pytest.mark.parametrize(
    "program",
    [
        """
import asyncio
async def main():
    server = await asyncio.start_server(lambda r, w: (w.write(b"42"), w.close()), "127.0.0.1", 0)
    reader, _ = await asyncio.open_connection("localhost", server.sockets[0].getsockname()[1])
    child = await asyncio.create_subprocess_exec("true")
    print(int(await reader.read()) + await child.wait())
asyncio.run(main())
""",
        *(
            f"""
import multiprocessing
if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with context.Pool(2) as pool, context.Manager() as manager:
        print(sum(manager.list(pool.map(abs, [-40, 2]))))
"""
            for method in ("fork", "spawn", "forkserver")
        ),
    ],
    ids=["asyncio", "fork", "spawn", "forkserver"],
)
def test_python_runs_concurrently(project, program):
    project.write("main.py", program)
    assert works(project, "python main.py") == "42\n"


@needs("node")
def test_node_runs_a_server_and_a_child(project):
    project.write(
        "main.js",
        """
const answer = require("child_process").execSync("echo 42");
const server = require("http").createServer((_, reply) => reply.end(answer));
server.listen(0, async () => {
  const reply = await fetch(`http://localhost:${server.address().port}`);
  process.stdout.write(await reply.text(), () => process.exit());
});
""",
    )
    assert works(project, "node main.js") == "42\n"


@needs("gcc", "make")
def test_make_builds_with_gcc(project):
    project.write("main.c", '#include <stdio.h>\nint main(void) { puts("42"); }\n')
    project.write("Makefile", "main: main.o\n\tgcc -o $@ $^\n")
    assert works(project, "make -s -j2 CC=gcc && ./main", {"main", "main.o"}) == "42\n"


def test_a_version_manager_works_outside_home(project):
    manager = project.folder / "manager"
    project.outside(
        f"mkdir -p {manager}/shims {manager}/versions && cd {manager} && echo 42 > versions/1 && "
        f"echo 'cat {manager}/versions/1' > shims/tool && chmod +x shims/tool"
    )
    project.env["PATH"] += f":{manager}/shims"
    assert works(project, "tool") == "42\n"


def test_pip_installs_from_an_index_that_the_profile_lists(project, web):
    index = package_index.serve(web)
    add_virtual_environment(project)
    project.configure({"network": [index.address]})
    install = f".venv/bin/python -m pip install --index-url {index.url}/simple errands"
    # Any other index that this machine's pip is set up for stays out of it.
    works(project, f"PIP_CONFIG_FILE=/dev/null {install}")
    project.outside(".venv/bin/errands </dev/null")


@needs("npm")
def test_npm_installs_from_a_registry_that_the_profile_lists(project, web):
    index = package_index.serve(web)
    project.write("package.json", "{}")
    project.configure({"network": [index.address]})
    made = {"node_modules", "package-lock.json"}
    works(project, f"npm install --registry {index.url} errands", made)
    project.outside("node_modules/.bin/errands </dev/null")


@needs("npm")
def test_package_caches_last_between_sessions_and_profiles(project, web):
    index = package_index.serve(web)
    project.write("package.json", "{}")
    project.configure({"extends": "install", "network": [index.address]})
    install = f"npm install --no-save --registry {index.url} errands"
    works(project, install, {"node_modules"}, session_id="first")
    project.configure()
    project.outside("rm -r node_modules")
    project.sh(f"{install} --offline", session_id="second")
    assert (project.ws / "node_modules/errands").exists()
    assert [path.name for path in project.home.iterdir()] == [".gitconfig"]
