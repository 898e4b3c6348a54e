"""A call with very many actions, in a real browser."""

from playwright.sync_api import expect


def test_like_actions_are_folded_and_can_be_unfolded(site, console):
    site.policy('package twogate.test\n\nask if input.action.kind == "write"\n')
    command = "touch f{1..300} ../out/odd g"
    call = {"name": "run_shell_command", "arguments": {"command": command}}
    assert console.post("agent", "/v1/calls?wait=0", call)["status"] == "approval_pending"
    page = console.open("approver")
    actions = page.locator(".actions")
    expect(actions.get_by_text(f"{site.out}/odd", exact=True)).to_be_visible()
    last = actions.get_by_text(f"{site.ws}/f300", exact=True)
    expect(last).to_be_hidden()
    actions.get_by_text("And 296 more like these").click()
    expect(last).to_be_visible()
    assert console.faults(page) == []
