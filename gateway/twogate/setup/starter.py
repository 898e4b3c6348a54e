"""The config and the policy that a project starts with."""

import json
import os
from importlib import resources
from pathlib import Path

from twogate import known_agents
from twogate.config.edit_plan import EditPlan
from twogate.setup.agents import all_agents

STARTER = "starter.rego"

_FOR_PROJECT = """\
# Twogate's config. Commit it, and keep what is yours alone in twogate.local.yaml.
version: 1
workspace: .

"""
_FOR_USER = """\
# Your config for every project. A project's twogate.yaml is laid over it, once you trust that.
# A relative path in a profile or under `secrets` starts in the project.
version: 1

"""
_REFINEMENT = """\
# This is laid over the config from `twogate init --user`, so it need hold only what differs here.
policy:
  paths: [{policies}]  # this project's rules; check them with `twogate policy test`
"""
_CONFIG = """\
# Permission: may a call run?
policy:
  packs: [{pack}]  # {about}
  paths: [{policies}]  # your own rules; check them with `twogate policy test`
  default: ask  # for what no rule decides; `twogate allow` ends a prompt for good

# Isolation: what can it reach once it runs? This is for all who use the config. A blocked
# command asks for what it lacks, and `twogate open` makes that last for you alone.
profile: project
profiles:
  project:
    extends: workspace  # writes this folder, reads the system, has no network
    read: [{read}]  # more to read, such as /opt/sdk or .env
    write: []  # more to write, such as ~/.cache/build
    network: []  # hosts to reach, such as example.com
    env: []  # variables to let in although they look like secrets

# Stops a session that has gone astray.
session:
  max_calls: 5000
"""
_PACKS = {
    "autonomous": "edits and sandboxed commands run unasked",
    "coding": "only reading runs unasked; with a sandbox, use autonomous",
}


def write_starter(plan: EditPlan, *, isolated: bool, reads_env: bool, refines: bool) -> Path:
    """Plan a new config and policy, and return the folder of policies.

    One that `refines` the user's own config leaves that one's choices as they are.
    """
    # A folder of that name may hold something else, or rules that nobody has been shown.
    names = ("policies", "twogate-policies", *(f"twogate-policies-{n}" for n in range(2, 100)))
    folder = next(plan.root / name for name in names if _is_free(plan.root / name))
    pack = "autonomous" if isolated else "coding"
    skills = [f"~/.{name}/skills" for name in (*known_agents.names(), "agents")]
    read = [".env"] * reads_env + [each for each in skills if Path(each).expanduser().is_dir()]
    body = (_REFINEMENT if refines else _CONFIG).format(
        pack=pack, about=_PACKS[pack], policies=folder.name, read=", ".join(read)
    )
    plan.document(plan.config).text = (_FOR_USER if plan.for_user else _FOR_PROJECT) + body
    # Both are loaded in a project that has a starter of its own.
    package = "twogate.user.starter" if plan.for_user else "twogate.starter"
    texts = {STARTER: starter_policy(plan), "starter_test.rego": _template("starter_test.rego")}
    for name, text in texts.items():
        plan.document(folder / name).text = text.replace("twogate.starter", package)
    return folder


def starter_policy(plan: EditPlan) -> str:
    """The starter's Rego, with every agent's everyday tools and notes filled in."""
    agents = all_agents(plan)
    folders = "|".join([*(agent.name for agent in agents), "agents"])
    readable = [rf"/\.({folders})/(skills|plugins|extensions|agents|commands|plans)(/|$)"]
    readable += (place for agent in agents for place in agent.readable_notes)
    lines = {
        "\t# EVERYDAY_TOOLS\n": [
            f"\t{', '.join(map(json.dumps, agent.everyday_tools))}, # {agent.title}\n"
            for agent in agents
            if agent.everyday_tools
        ],
        "\t\t# READABLE_PLACES\n": [f"\t\t`{place}`,\n" for place in readable],
        "\t\t# WRITABLE_PLACES\n": [
            f"\t\t`{place}`,\n" for agent in agents for place in agent.writable_notes
        ],
    }
    policy = _template(STARTER)
    for marker, filled in lines.items():
        policy = policy.replace(marker, "".join(filled))
    return policy


def _template(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _is_free(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))
