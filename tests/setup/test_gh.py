"""`init` offers a credential for `gh`."""

from support.harness import needs
from twogate.config.load import read_settings

pytestmark = needs("bwrap", "gh")


def test_yes_declines(project):
    project.init("claude")
    assert read_settings(project.config).credentials == {}


def test_a_person_who_agrees_gets_it_for_gh_alone(project):
    done = project.typing("n\ny\ny\n", "claude", finds_gh=True)
    assert done.code == 0, done.text
    assert read_settings(project.config).credentials["gh"].command[:3] == ("gh", "auth", "token")
    assert not any("GH_TOKEN" in text for text in project.to_commit().values())
    assert "for `gh`" in project.run("open").text
    project.init("claude", "--remove")
    project.init("--remove")
    assert "Nothing is opened" in project.run("open").text
