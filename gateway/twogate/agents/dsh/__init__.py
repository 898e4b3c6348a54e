"""DeepSeek Harness."""

from twogate.known_agents import AgentFacts


class Facts(AgentFacts):
    name = "dsh"
    title = "DeepSeek Harness"

    hook_files = (".dsh/twogate-hooks.json",)

    # Each of these can load a plugin or drop one, such as the bridge that runs the hooks.
    protected_in_home = (
        *(*hook_files, ".dsh/cordis.patch.yml", ".dsh/settings.yaml"),
        *(".dsh/profiles", ".dsh/.agent-presets"),
    )
    secrets_in_home = (".dsh/.credentials.yaml",)
