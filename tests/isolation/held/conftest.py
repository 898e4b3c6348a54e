import shlex

import pytest


class Project:
    """A repository whose commits hold an agent's settings, with a gateway that allows all."""

    def __init__(self, site):
        self.site, self.ws, self.outside = site, site.ws, site.outside
        (site.home / ".gitconfig").write_text("[user]\nname = Pat\nemail = pat@example.test\n")
        site.configure(profile="workspace", approvals={"wait": "0s"})
        site.write(".claude/settings.json", '{"permissions": {"deny": ["WebFetch"]}}\n')
        site.write(".claude/commands/review.md", "Review it.\n")
        site.write(".mcp.json", '{"mcpServers": {}}\n')
        site.outside("git init -q -b main && git add -A && git commit -qm one")

    def script(self, command):
        """The first gate cannot read this one, so it is neither denied nor foreseen."""
        return self.site.sh(f'eval "$(printf %s {shlex.quote(command)} | tr a a)"')

    def works(self, command):
        result = self.script(command)
        assert result["status"] == "ok", (result["message"], result["content"])
        return "".join(block["text"] for block in result["content"])

    def approve(self, result):
        assert result["status"] == "approval_pending", result
        done = self.site.twogate("approvals", "approve", result["permission"]["approval_id"])
        assert done.returncode == 0, done.stderr

    def text(self, name):
        return (self.ws / name).read_text()


@pytest.fixture
def project(site, whole_program):
    return Project(site)
