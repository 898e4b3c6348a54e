"""The config and the policy that a project starts with."""

import os
from importlib import resources
from pathlib import Path

from twogate import known_agents
from twogate.config.edit_plan import EditPlan

STARTER = "starter.rego"

_CONFIG = """\
# Twogate's config. Commit it, and keep what is yours alone in twogate.local.yaml.
version: 1
workspace: .

# Permission: may a call run?
policy:
  packs: [{pack}]  # {about}
  paths: [{policies}]  # your own rules; check them with `twogate policy test`
  default: ask  # for what no rule decides; `twogate allow` ends a prompt for good

# Isolation: what can it reach once it runs?
profile: project
profiles:
  project:
    extends: workspace  # writes this folder, reads the system, has no network
    read: [{read}]  # more to read, such as /opt/sdk or .env
    write: []  # more to write, such as ~/.cache/build
    network: []  # hosts to reach, such as example.com
    env: [NODE_ENV, PYTHONPATH, GOFLAGS]  # variables to let in, beside PATH, HOME and the like

# Stops a session that has gone astray.
session:
  max_calls: 5000
"""
_PACKS = {
    "autonomous": "edits and sandboxed commands run unasked",
    "coding": "only reading runs unasked; with a sandbox, use autonomous",
}


def write_starter(plan: EditPlan, *, isolated: bool, reads_env: bool) -> Path:
    """Returns the folder of policies."""
    # A folder of that name may hold something else, or rules that nobody has been shown.
    names = ("policies", "twogate-policies", *(f"twogate-policies-{n}" for n in range(2, 100)))
    folder = next(plan.root / name for name in names if _is_free(plan.root / name))
    pack = "autonomous" if isolated else "coding"
    skills = [f"~/.{name}/skills" for name in (*known_agents.names(), "agents")]
    read = [".env"] * reads_env + [each for each in skills if Path(each).expanduser().is_dir()]
    plan.document(plan.config).text = _CONFIG.format(
        pack=pack, about=_PACKS[pack], policies=folder.name, read=", ".join(read)
    )
    for name in (STARTER, "starter_test.rego"):
        template = resources.files(__package__).joinpath(name)
        plan.document(folder / name).text = template.read_text(encoding="utf-8")
    return folder


def _is_free(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))
