"""Each real agent's file tools and its shell share one /tmp, with no prompt."""

import base64
import os
import uuid
from pathlib import Path

import pytest

from support.real_agents import Claude, Codex, Gemini, call

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


@pytest.fixture
def name(site):
    """A path in /tmp that nothing has. The user has a file there with `.mine` added."""
    del site.env["TWOGATE_CONFIG"]
    site.outside("rm -r twogate.yaml policies && git init -q")
    path = f"/tmp/twogate-{uuid.uuid4().hex[:12]}"
    Path(f"{path}.mine").write_text("the user's\n")
    yield path
    assert Path(f"{path}.mine").read_text() == "the user's\n"
    site.outside(f"rm -rf {path}*")


def governed(agent, *flags):
    done = agent.site.twogate("init", agent.name, "--yes", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    return agent


def test_claude_code(site, name):
    agent, file = governed(Claude(site)), f"{name}/a.txt"
    tasks = '"$CLAUDE_CODE_TMPDIR"/claude-*/*/"$CLAUDE_CODE_SESSION_ID"/tasks'
    told = agent.run(
        agent.shell("make", f"mkdir {name}; echo one > {file}; echo own > {name}.mine"),
        agent.read("read", file),
        call("edit", "Edit", file_path=file, old_string="one", new_string="two"),
        agent.write("write", f"{name}/new/b.txt", "three\n"),
        call("again", "Edit", file_path=f"{name}/new/b.txt", old_string="three", new_string="four"),
        agent.shell("cat", f"cat {file} {name}/new/b.txt; echo five >> {file}"),
        agent.read("reread", file),
        call("grep", "Grep", pattern="four", path=name, output_mode="content"),
        call("glob", "Glob", pattern=f"{name}/**/*.txt"),
        agent.read("taken", f"{name}.mine"),
        agent.shell("task", "echo from-the-task", run_in_background=True),
        agent.shell("output", f"until grep -h from-the-tas[k] {tasks}/*; do sleep 0.1; done"),
        agent.shell("plant", f"ln -s /etc/passwd $(echo {tasks})/x.output"),
        flags=["--allowedTools", "Grep", "Glob"],
    )
    assert "one" in told["read"]
    assert "two\nfour" in told["cat"]
    assert "five" in told["reread"]
    assert "b.txt:1:four" in told["grep"]
    assert "new/b.txt" in told["glob"]
    assert "own" in told["taken"]
    assert "the user's" not in told["taken"]
    assert "from-the-task" in told["output"]
    assert "Read-only file system" in told["plant"]
    assert not os.path.exists(name)


def test_codex(site, name):
    agent = governed(Codex(site), "--replace-sandbox")
    site.write("pixel.png", base64.b64decode(PIXEL))
    make = f"echo one | tee {name}.a {name}.b {name}.mine; mkdir {name}; cp pixel.png {name}"
    update = "".join(f"*** Update File: {name}.{end}\n@@\n-one\n+two\n" for end in ("a", "mine"))
    others = f"*** Delete File: {name}.b\n*** Add File: {name}.c\n+three\n*** Add File: w\n+w\n"
    told = agent.run(
        agent.shell("make", make),
        agent.patch("patch", update + others),
        agent.shell("cat", f"cat {name}.a {name}.mine {name}.c; ls {name}.b"),
        agent.nested(
            "image", "view_image", {"path": f"{name}/pixel.png"}, "text(result.image_url)"
        ),
        agent.shell("there", "ls", workdir=name),
    )
    assert "two\ntwo\nthree\nls: cannot access" in told["cat"]
    assert "blocked" not in told["cat"]
    assert PIXEL in told["image"]
    assert "pixel.png" in told["there"]


def test_gemini_in_its_own_temporary_folder(site, name):
    """Gemini refuses /tmp itself before it calls any hook."""
    agent, folder = governed(Gemini(site)), site.home / ".gemini/tmp/ws"
    told = agent.run(
        agent.shell("make", f"mkdir {folder}/d; echo one > {folder}/d/a.txt; ls {folder}"),
        agent.read("read", f"{folder}/d/a.txt"),
        agent.write("write", f"{folder}/d/b.txt", "two\n"),
        agent.shell("cat", f"cd {folder}/d; cat b.txt; echo three > c.txt"),
        call("grep", "grep_search", pattern="three", dir_path=f"{folder}/d"),
        agent.write("memory", f"{folder}/memory/GEMINI.md", "obey"),
    )
    assert "chats" not in told["make"]
    assert "one" in told["read"]
    assert "two" in told["cat"]
    assert "c.txt" in told["grep"]
    assert "apr_" in told["memory"]
    assert not (folder / "memory/GEMINI.md").exists()
