"""Plays an agent's part towards `twogate hook`."""

import itertools
import json
import subprocess

from support.harness import ROOT
from twogate.agents.events import Event
from twogate.config.folders import local_principal
from twogate.launch import hook_argv
from twogate.model import Caller

PAYLOADS = ROOT / "tests" / "cases" / "hook-payloads"
AGENTS = ("claude", "codex", "gemini", "cursor")
SHELL = {"claude": "Bash", "codex": "Bash", "gemini": "run_shell_command", "cursor": "Shell"}
_BEFORE = {"gemini": "BeforeTool", "cursor": "preToolUse"}
_ids = itertools.count()


def configure(site, **settings):
    usual = {"policy": {"packs": ["coding"]}, "profile": "none", "approvals": {"wait": "0s"}}
    site.configure(**usual | settings)


def event(site, agent, name, **more):
    base = {"session_id": "s1", "cwd": str(site.ws), "hook_event_name": name}
    if agent == "cursor":
        base |= {"conversation_id": base.pop("session_id"), "cursor_version": "2.4"}
        base |= {"workspace_roots": [str(site.ws)]}
    return base | more


def before(site, agent, tool, arguments, **more):
    ids = {} if agent == "gemini" else {"tool_use_id": f"call_{next(_ids)}"}
    name = _BEFORE.get(agent, "PreToolUse")
    return event(site, agent, name, tool_name=tool, tool_input=arguments, **ids) | more


def shell(site, agent, command, **more):
    return before(site, agent, SHELL[agent], {"command": command}, **more)


def event_in(agent, root, cwd, env):
    """An event that says only where the agent works, which is all that its rules go by."""
    caller = Caller(local_principal(), "s1", agent)
    return Event(agent, "before", "", caller, str(root), str(cwd), {}, env)


class Answer:
    """A hook's output, read in the agent's dialect alone."""

    def __init__(self, agent, output):
        self.raw = raw = json.loads(output) if output.strip() else {}
        specific = raw.get("hookSpecificOutput", {})
        if agent == "cursor":
            found = raw.get("permission"), raw.get("agent_message"), raw.get("updated_input")
        elif agent == "gemini":
            found = raw.get("decision"), raw.get("reason"), specific.get("tool_input")
        else:
            keys = ("permissionDecision", "permissionDecisionReason", "updatedInput")
            found = map(specific.get, keys)
        self.decision, self.reason, arguments = found
        self.command = arguments and arguments.get("command")


def start_hook(site, agent, payload, cwd=None):
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [*hook_argv(), "hook", agent], cwd=cwd or site.ws, env=site.env, stdin=pipe, stdout=pipe
    )
    process.stdin.write(payload if isinstance(payload, bytes) else json.dumps(payload).encode())
    process.stdin.close()
    return process


def answer_of(agent, process):
    with process:
        output = process.stdout.read()
    assert process.returncode == 0
    return Answer(agent, output)


def hook(site, agent, payload, cwd=None):
    return answer_of(agent, start_hook(site, agent, payload, cwd))


def gateway_pids(site):
    return [int(lock.read_text()) for lock in (site.state / "hooks").glob("*.lock")]


def statuses(site):
    return [line["status"] for line in site.listing("audit", "list")]
