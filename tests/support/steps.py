"""Replays one of a developer's ordinary steps behind `twogate init claude`.

A step is a table in a file of tests/cases/steps. It gets a scratch home with a git repository in
~/code/app, and has these keys:

    setup     bash, run outside the sandbox. $PORT is free, and $UNIQUE is a name of the step's own
    calls     sent through Claude Code's hook, in one session. Each must end with status 0. A string
              is a Bash call. {read = PATH, holds = TEXT} and {write = PATH, text = TEXT} are the
              file tools
    check     bash, run outside afterwards. $SEEN is a file of all that the model was told
    asks      how many prompts it may cost, 0 by default. The person says yes, and a call that
              failed is sent once more
    answer    "no": the person refuses every prompt, calls may fail, and only `check` counts
    confined  true if it holds only behind Twogate
    start     the folder, below the repository, in which `init` and the agent run
    init      the arguments of `twogate init claude`, beside --yes
    env       variables to export
    needs     programs without which it is skipped
"""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
import uuid
from pathlib import Path

from support import warm
from support.harness import ROOT, TWOGATE, eventually

_NOT_RUN = 126
_BEFORE_INIT = """
git config --global user.name Pat; git config --global user.email pat@example.test
git init -q -b main ~/code/app; git commit -q --allow-empty -m first
"""
_AFTER_INIT = "echo a > a.txt; git add -A; git commit -qm base\n"


def all_steps():
    """Each step by its file's stem and its name."""
    return {
        f"{file.stem}/{name}": step
        for file in sorted((ROOT / "tests" / "cases" / "steps").glob("*.toml"))
        for name, step in tomllib.loads(file.read_text()).items()
    }


def search_path():
    """PATH, less what is installed in the real home, such as rustup: that needs its own home."""
    folders = [os.path.dirname(sys.executable), *os.environ["PATH"].split(os.pathsep)]
    homes = [Path.home() / name for name in (".cargo", ".local")]
    kept = [each for each in folders if not any(map(Path(each).is_relative_to, homes))]
    return os.pathsep.join(dict.fromkeys(kept))


class Trial:
    def __init__(self, step):
        # A sandbox has a /tmp of its own, where a developer's home is not.
        self.root = root = Path(tempfile.mkdtemp(dir="/var/tmp", prefix="step-")).resolve()
        self.step, self.home, self.state = step, root / "dev", root / "state"
        self.prompts, self.seen, self._groups = 0, [], []
        self.cwd = self.home / "code/app" / step.get("start", "")
        self.cwd.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        exported = step.get("env", {})
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.home}/.local/bin:{search_path()}",
            "LANG": "C.UTF-8",
            "TWOGATE_STATE_DIR": str(self.state),
            "TWOGATE_HOOK_IDLE": "60",
            "CLAUDE_PROJECT_DIR": str(self.cwd),
            **{name: value.replace("$HOME", str(self.home)) for name, value in exported.items()},
        }
        self._hooks = {}

    def replay(self):
        step = self.step
        self.must(_BEFORE_INIT)
        self.twogate("init", "claude", "--yes", *step.get("init", ()))
        self._hooks = self._installed_hooks()
        self.must(_AFTER_INIT + step.get("setup", ""))
        for call in step["calls"]:
            status, out = self.send(call)
            if status and (step.get("asks") or step.get("answer")):
                self.seen.append(out)
                status, out = self.send(call)
            self.seen.append(out)
            assert not status or step.get("answer"), f"{call!r} ended with {status}: {out}"
        (seen := self.root / "seen").write_text("\n".join(self.seen))
        self.must(step.get("check", ""), "-x", SEEN=str(seen))
        assert self.prompts <= step.get("asks", 0) or step.get("answer"), f"{self.prompts} prompts"

    def fill(self, text):
        return text.replace("$PORT", str(self._port)).replace("$UNIQUE", self.root.name)

    def twogate(self, *args):
        done = warm.run(
            [*TWOGATE, *args], cwd=self.cwd, env=self.env, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def must(self, script, *flags, **env):
        status, out = self.bash(self.fill(script), "-e", *flags, **env)
        assert not status, "\n".join((out, "The model was told:", *self.seen))

    def bash(self, script, *flags, **env):
        # A file, since what the script leaves running would keep a pipe open.
        with tempfile.TemporaryFile() as out:
            child = subprocess.Popen(
                ["bash", *flags, "-c", script],
                cwd=self.cwd,
                env=self.env | env,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
            )
            self._groups.append(child.pid)
            status = child.wait(120)
            out.seek(0)
            return status, out.read().decode(errors="replace")

    def _installed_hooks(self):
        """The command for each event. Where two files have one, the project's is taken."""
        files = (self.home / ".claude/settings.json", self.cwd / ".claude/settings.local.json")
        return {
            event: entries[0]["hooks"][0]["command"]
            for file in filter(Path.exists, files)
            for event, entries in json.loads(file.read_text()).get("hooks", {}).items()
        }

    def hook(self, event, **fields):
        payload = {"session_id": "s1", "cwd": str(self.cwd), "permission_mode": "default"}
        done = subprocess.run(
            ["sh", "-c", self._hooks[event]],
            input=json.dumps(payload | {"hook_event_name": event} | fields),
            cwd=self.cwd,
            env=self.env,
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "{}").get("hookSpecificOutput", {})

    def send(self, call):
        """Make one tool call, and return its status and what the model was told."""
        if isinstance(call, str):
            tool, given = "Bash", {"command": self.fill(call)}
        elif "read" in call:
            tool, given = "Read", {"file_path": str(self.cwd / self.fill(call["read"]))}
        else:
            path = self.cwd / self.fill(call["write"])
            tool, given = "Write", {"file_path": str(path), "content": call["text"]}
        names = {"tool_name": tool, "tool_use_id": uuid.uuid4().hex}
        verdict = self.hook("PreToolUse", tool_input=given, **names)
        decision = verdict.get("permissionDecision")
        why = verdict.get("permissionDecisionReason", "")
        waiting = decision == "deny" and re.search(r"apr_\w+", why)
        self.prompts += decision == "ask" or bool(waiting)
        refuses = self.step.get("answer") == "no"
        if waiting and not refuses:
            self.twogate("approvals", "approve", waiting[0])
        if decision == "deny" or (decision == "ask" and refuses):
            return _NOT_RUN, why
        given = verdict.get("updatedInput", given)
        status, out = self._act(call, given)
        if status:
            event, ending = "PostToolUseFailure", {"error": f"Exit code {status}\n{out}"}
        else:
            event, ending = "PostToolUse", {"tool_response": {"stdout": out, "stderr": ""}}
        after = self.hook(event, tool_input=given, **names, **ending)
        return status, out + after.get("additionalContext", "")

    def _act(self, call, given):
        if isinstance(call, str):
            return self.bash(given["command"])
        path = Path(given["file_path"])
        if "write" in call:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(call["text"])
            return 0, ""
        found = path.read_text() if path.is_file() else "File does not exist."
        return int(call["holds"] not in found), found

    def close(self):
        try:
            if self._hooks:
                self.hook("SessionEnd")
        finally:
            for group in self._groups:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)
            end_gateways(self.state)
            subprocess.run(["chmod", "-R", "u+rwX", self.root], stderr=subprocess.DEVNULL)
            shutil.rmtree(self.root, ignore_errors=True)
            for stray in Path("/tmp").glob(f"{self.root.name}*"):
                shutil.rmtree(stray) if stray.is_dir() else stray.unlink()


def end_gateways(state):
    """End the background gateways of a state folder, each by the id in its lock."""
    for lock in (state / "hooks").glob("*.lock"):
        command = Path("/proc", lock.read_text().strip() or "0", "cmdline")

        def is_running(command=command, lock=lock):
            with contextlib.suppress(OSError):
                return os.fsencode(lock.with_suffix("")) in command.read_bytes()
            return False

        if is_running():
            os.kill(int(command.parent.name), signal.SIGTERM)
            eventually(lambda: not is_running())
