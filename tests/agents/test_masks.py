"""A real agent's model reads masks, and cannot write one over its secret."""

import pytest

from support.fake_secrets import GITHUB, PLAIN, stored
from support.harness import ROOT
from support.real_agents import AGENTS, Claude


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


def test_a_handler_replaces_results_in_the_shape_that_claude_code_takes(site):
    del site.env["TWOGATE_CONFIG"]
    site.outside("rm -r twogate.yaml policies && git init -q")
    site.write("people.txt", "to\nMs Ann Lee 4111 1111 1111 1111\n")
    site.write("fault.txt", "FAULT Ms Ann Lee\n")
    agent = Claude(site)
    assert site.twogate("init", agent.name, "--yes").returncode == 0
    example = (ROOT / "examples/redact/redact.py").read_text()
    (handler := site.out / "redact.py").write_text(f'{example}assert "FAULT" not in str(result)\n')
    handler.chmod(0o755)
    with site.config.open("a") as config:
        config.write("\nmask: {results: [card]}\n")
        config.write(f"handlers: {{r: {{when: after, replaces: true, command: {handler}}}}}\n")
    told = agent.run(
        agent.read("read", "people.txt"),
        agent.shell("shell", "cat people.txt"),
        agent.read("fault", "fault.txt"),
    )
    assert all("[masked:PERSON] [masked:card]" in told[name] for name in ("read", "shell"))
    assert ("withheld" in told["fault"], "Ann Lee" in str(told)) == (True, False)
