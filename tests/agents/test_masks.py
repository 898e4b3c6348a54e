"""A real agent's model reads masks, and cannot write one over its secret."""

import pytest

from support.fake_secrets import GITHUB, PLAIN, stored
from support.real_agents import AGENTS


@pytest.mark.parametrize("kind", AGENTS)
def test_reading_and_writing(site, kind):
    del site.env["TWOGATE_CONFIG"]
    site.env["DEPLOY_TOKEN"] = PLAIN
    site.outside("rm -r twogate.yaml policies && git init -q")
    file = site.write("settings.txt", text := f"github {GITHUB}\ndeploy {PLAIN}\n")
    agent = kind(site)
    assert site.twogate("init", agent.name, "--yes").returncode == 0
    told = agent.run(
        agent.read("read", "settings.txt"),
        agent.shell("shell", "cat settings.txt"),
        agent.write("write", "settings.txt", "github [masked:github-token]\n"),
    )
    for name in ("read", "shell"):
        assert "github [masked:github-token]" in told[name]
        # Claude Code passes a hook's note on beside the result.
        assert "Secrets were masked" in told[name] or (agent.name, name) == ("claude", "read")
        assert (GITHUB in told[name], PLAIN in told[name]) == (False, False)
    assert ("is a mask" in told["write"], file.read_text()) == (True, text)
    assert not any(each.encode() in stored(site) for each in (GITHUB, PLAIN))
