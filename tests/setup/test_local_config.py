"""twogate.local.yaml."""

import pytest

from twogate.config.load import load_settings
from twogate.errors import ConfigError

LOCAL = "twogate.local.yaml"


def test_it_overrides_key_by_key(project):
    project.write("twogate.yaml", "secrets: [a]\npolicy: {packs: [coding], default: deny}\n")
    project.write(LOCAL, "secrets: [b]\r\npolicy: {packs: [autonomous]}\r\n".encode("utf-16"))
    settings = load_settings(project.config)
    assert (settings.policy.packs, settings.policy.default) == (("autonomous",), "deny")
    assert settings.secrets[-2:] == ("a", "b")


def test_a_mistake_names_this_file(project):
    project.write("twogate.yaml", "version: 1\n")
    project.write(LOCAL, "\nprofil: none\n")
    with pytest.raises(ConfigError, match=f"{LOCAL}:2"):
        load_settings(project.config)


@pytest.mark.parametrize("named", [True, False])
def test_a_tracked_one_needs_trust_for_each_content(project, named):
    project.init()
    config = project.config if named else None
    for profile in ("online", "none"):
        project.track(project.write(LOCAL, f"profile: {profile}\n"))
        with pytest.raises(ConfigError, match="git tracks this file"):
            load_settings(config)
        assert f"profile: {profile}" in project.run("trust").text
        assert load_settings(config).profile == profile


def test_alone_it_is_an_error(project):
    project.write(LOCAL, "profile: none\n")
    with pytest.raises(ConfigError, match="only beside"):
        load_settings(None)
    assert project.run("init", "--yes").code == 2


@pytest.mark.parametrize("text", [None, "# hunter2\n"])
def test_the_agent_can_neither_read_it_nor_give_it_force(project, text):
    project.init()
    local = project.write(LOCAL, text) if text else project.ws / LOCAL
    project.write("read.py", f"print(open({LOCAL!r}).read())")
    project.write("write.py", f"open({LOCAL!r}, 'w').write('profile: none')")
    written = project.call("write_file", path=LOCAL, content="profile: none")
    assert written["status"] == "permission_denied"
    result = project.sh("python write.py")
    assert result["status"] == "sandbox_denied" if text else "waits" in result["message"]
    assert load_settings(None).profile == "project"
    assert "hunter2" not in str(
        [project.call("read_file", path=LOCAL), project.sh("python read.py")]
    )
    assert text is None or local.read_text() == text
