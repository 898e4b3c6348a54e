"""Handlers for calls over HTTP."""

from support.harness import needs

pytestmark = needs("bwrap")


def test_a_note_reaches_the_reply_and_a_repeated_report_calls_no_handler(site, service):
    command = ["sh", "-c", "echo run >> runs; echo mind the gap"]
    site.configure(handlers={"check": {"when": "after", "command": command}})
    call = {"name": "run_shell_command", "arguments": {"command": "true"}}
    reply = service.post("agent", "/v1/calls?format=openai", call)["reply"]
    assert "Handler 'check' says:\n> mind the gap" in reply["content"]
    admitted = service.post("agent", "/v1/admissions", {"name": "own", "arguments": {}})
    report = {"call_id": admitted["call_id"], "status": "ok", "output": "done"}
    first, second = (service.post("agent", "/v1/outcomes", report) for _ in range(2))
    assert "> mind the gap" in first["message"]
    assert second == first
    assert (site.ws / "runs").read_text() == "run\nrun\n"
