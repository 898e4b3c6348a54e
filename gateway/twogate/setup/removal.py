"""`twogate init --remove`: restore each untouched file, and take Twogate's part out of others."""

from pathlib import Path

from twogate.agents.setup import AgentSetup, hooks_in
from twogate.config import trust
from twogate.config.accepted import in_force
from twogate.config.documents import Document, SettingsFile
from twogate.config.edit_plan import EditPlan, content, remove_if_empty
from twogate.config.load import LOCAL_NAME
from twogate.setup import hooks
from twogate.setup.agents import all_agents
from twogate.setup.health import may_be_set_up
from twogate.setup.receipts import FOR_AGENTS, PROJECT, Receipt


class Removal:
    """The removal of one agent's set-up. With no agent, of every agent's and of Twogate's files."""

    def __init__(self, plan: EditPlan, agent: AgentSetup | None) -> None:
        self.plan = plan
        self._restored: dict[Path, bytes | None] = {}
        """The files that get their original bytes back. None removes one."""
        self._receipts: list[Receipt] = []
        self._folders: list[Path] = []
        known = all_agents(plan)
        agents = [agent] if agent else [each for each in known if may_be_set_up(each)]
        others = {each.name for each in known} - {each.name for each in agents}
        staying = any(Receipt(plan.config, name).files for name in others)
        owners = [] if staying else [FOR_AGENTS] if agent else [FOR_AGENTS, PROJECT]
        for owner in owners:
            if not self._undo_own(Receipt(plan.config, owner)):
                break
        for each in agents:
            self._undo_agent(each)

    @property
    def contents(self) -> dict[Path, bytes | None]:
        """What each file that changes would hold. None removes it."""
        edited = {document.path: document.encoded for document in self.plan.changes}
        wanted: dict[Path, bytes | None] = {**edited, **self._restored}
        return {path: data for path, data in wanted.items() if data != content(path)}

    def apply(self) -> None:
        """Write `contents`, and delete the receipts and the folders that are left empty."""
        self.plan.write(self.contents | {each.path: None for each in self._receipts}, set())
        remove_if_empty(self._folders)
        if not in_force(self.plan.config).exists(self.plan.config):
            trust.revoke(self.plan.config)

    def _now(self, path: Path) -> bytes | None:
        return self._restored[path] if path in self._restored else content(path)

    def _undo_own(self, receipt: Receipt) -> bool:
        """Restore all of Twogate's own files, or none if one was edited. True if it restored."""
        paths = [Path(name) for name in receipt.files if Path(name).name != "exclude"]
        edited = [path for path in paths if not receipt.is_untouched(str(path), self._now(path))]
        edited = [path for path in edited if self._now(path) is not None]
        if self.plan.config in paths and receipt.original(str(self.plan.config)) is None:
            folders = {path.parent for path in paths if path.suffix == ".rego"}
            beside = [
                *self.plan.root.glob("twogate.*.yaml"),
                *(p for f in folders for p in f.glob("*")),
            ]
            edited += [path for path in beside if path not in paths and self._now(path) is not None]
        if edited:
            names = ", ".join(map(self.plan.shown, edited))
            self.plan.note(f"Twogate's own files stay, since these hold your edits: {names}")
            return False
        self._restored |= {path: receipt.original(str(path)) for path in paths}
        self._discard(receipt)
        self._undo_files(receipt, [name for name in receipt.files if Path(name) not in paths])
        return True

    def _undo_agent(self, agent: AgentSetup) -> None:
        plan, receipt = self.plan, Receipt(self.plan.config, agent.name)
        self._undo_files(receipt, list(receipt.files))
        # Hooks that the user has edited, or whose receipt is lost.
        for path in hooks.hook_files(agent):
            if path in self._restored:
                continue
            hooks.remove(agent, path)
            if not plan.settings(path).changed:
                continue
            for edited in agent.after_removing_hooks(path):
                self._restored.pop(edited, None)
            self._tidy(plan.settings(path), receipt)
        self._discard(receipt)

    def _tidy(self, file: SettingsFile, receipt: Receipt) -> None:
        """Remove the empty lists and file that held hooks, which another project may have made."""
        for hook in hooks_in(SettingsFile(file.path)):
            file.prune("hooks", hook.event)
        name = str(file.path)
        was_ours = name not in receipt.files or b"twogate" in (receipt.original(name) or b"")
        if was_ours and _is_empty(file) and not file.path.is_symlink():
            self._restored[file.path] = None

    def _undo_files(self, receipt: Receipt, names: list[str]) -> None:
        for name in names:
            if (now := self._now(path := Path(name))) is None:
                continue
            is_tree = path.suffix in (".json", ".toml")
            document = self.plan.settings(path) if is_tree else self.plan.document(path)
            steps = receipt.files[name]["steps"]
            undone = [step for step in steps if not self._still_hides(step.get("line", ""))]
            exact = undone == steps and not document.changed and receipt.is_untouched(name, now)
            for step in reversed(undone):
                document.take_back(step)
            self._restored.pop(path, None)
            if exact or (receipt.original(name) is None and _is_empty(document)):
                self._restored[path] = receipt.original(name)

    def _still_hides(self, pattern: str) -> bool:
        """Whether this line of info/exclude is for a private file that stays."""
        stays = self._now(self.plan.root / LOCAL_NAME) is not None
        return stays and pattern.endswith((LOCAL_NAME, ".rego"))

    def _discard(self, receipt: Receipt) -> None:
        self._receipts.append(receipt)
        self._folders += [Path(name) for file in receipt.files.values() for name in file["folders"]]


def _is_empty(document: Document) -> bool:
    return document.text.strip() in ("", "{}")
