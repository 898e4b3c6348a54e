"""Offers to let `gh` work in the sandbox, with a token that stays outside."""

from twogate.config.edit_plan import EditPlan
from twogate.config.folders import state_dir
from twogate.config.openings import Opening, openings_of
from twogate.config.settings import Settings
from twogate.isolation.paths import WritableFolders
from twogate.setup import config_edits
from twogate.setup.person import Person

_OPENING = Opening("credentials", "gh", ("gh",), sealed=True)
_CREDENTIAL = {
    "hosts": ["api.github.com", "uploads.github.com"],
    "env": "GH_TOKEN",
    "command": ["gh", "auth", "token", "--hostname", "github.com"],
}
_QUESTION = (
    "May the agent use `gh` with your GitHub login? The token stays outside the sandbox. It could "
    "read all that you can on GitHub, and you are asked before it changes anything."
)


def offer(plan: EditPlan, settings: Settings, person: Person) -> None:
    """Plan the credential if `gh` is here and the person wants it."""
    taken = (each.name == "gh" or each.env == "GH_TOKEN" for each in settings.credentials.values())
    if any(taken) or not settings.profiles[settings.profile].isolated:
        return
    if not WritableFolders(settings).find_program("gh"):
        return
    if not person.agrees(_QUESTION, default=False):
        return
    document = plan.document(plan.config) if plan.for_user else config_edits.local_config(plan)
    config_edits.add_entry(document, "credentials", "gh", _CREDENTIAL)
    if plan.for_user:
        plan.note(
            "To let `gh` read unasked, run in a project: twogate open --credential gh --for gh"
        )
    else:
        plan.note("The credential is opened for `gh` alone. `twogate open` lists and closes that.")
        plan.openings.append(_OPENING)


def close(plan: EditPlan) -> None:
    """Close what `offer` opened, once the project has no such credential."""
    settings = Settings(plan.root, state_dir(), plan.config)
    if not plan.config.exists() and _OPENING in (openings := openings_of(settings)).current:
        openings.change(remove=[_OPENING])
