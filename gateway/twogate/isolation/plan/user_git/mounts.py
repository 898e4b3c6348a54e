"""Puts the user's git configuration, and the files that it names, in a sandbox's layout.

The copies lie in one folder that the sandbox sees read-only, and links lead to them from the usual
places. So an edit of a setting changes no mount, and needs no new sandbox.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from twogate.config.settings import Profile, Settings
from twogate.isolation import git, git_config, own_repository, plan_inputs
from twogate.isolation.git_config import Entry, Setting, entry_of
from twogate.isolation.inside import view
from twogate.isolation.paths import WritableFolders, follow, real_home, within_any
from twogate.isolation.plan.layout import GIT_COPIES, Layout, Mount, mount_of
from twogate.isolation.plan.user_git import credentials, local_config, signing
from twogate.isolation.plan.user_git.copies import Copies
from twogate.isolation.plan.user_git.launcher import launcher
from twogate.isolation.plan.user_git.scripts import Scripts, paths_in
from twogate.isolation.plan.user_git.transports import add_transports, lfs_settings
from twogate.isolation.secrets import Secrets


class UserGit:
    """Adds what git needs of the user's to each layout of one workspace."""

    def __init__(self, settings: Settings, writable: WritableFolders, secrets: Secrets) -> None:
        self._writable, self._secrets = writable, secrets
        self._state = str(settings.state_dir)
        self._root = settings.state_dir / "private" / "git"
        for folder in (settings.state_dir, self._root.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._identity = (settings.workspace, settings.secrets, os.path.expanduser("~"))

    def named_files(self) -> Scripts:
        """Return the hooks, scripts and other files that the configuration names."""
        found = Scripts(self._writable, self._secrets)
        entries = [each.entry for each in (*git_config.of_user(), *git_config.of_environment())]
        found.add_whole(git_config.in_xdg_folder("attributes"))
        entries.append(entry_of("init.templatedir", os.environ.get("GIT_TEMPLATE_DIR")))
        for entry in credentials.without_credentials(tuple(entries)):
            if credentials.is_command(entry):
                found.add(paths_in(entry.value or ""))
            elif entry.key in git_config.NAMES_A_FILE:
                path = git_config.path_in(entry.value, "")
                if os.path.isabs(path) and not found.add_whole(path):
                    found.add(_hooks(entry, "/"))
        # The agent may have made the repository, so its config shows no more than hooks.
        for setting in git_config.of_checkout(self._writable.checkout):
            found.add(_hooks(setting.entry, self._writable.checkout))
        return found

    def add_copies(self, layout: Layout, profile: Profile, named: Scripts) -> None:
        """Add the copies to a layout that is otherwise complete."""
        has_remotes = profile.access.fetch or profile.access.push
        layout.keeps_git_proxy = profile.host_network and not has_remotes
        copies = Copies(layout, self._writable)
        local = git_config.of_checkout(self._writable.checkout)
        own = [
            *self._defaults(copies, local),
            *lfs_settings(profile),
            *_includes(map(copies.config, git_config.system_files())),
            *_includes(_place_global_files(layout, copies)),
        ]
        layout.env["GIT_CONFIG_SYSTEM"] = copies.add("/system", git_config.as_text(own))
        # The workspace is a mount. git would stop there, and never be seen to miss a repository.
        layout.env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        # Libraries do not read GIT_CONFIG_SYSTEM, and look for the ignore list in its place.
        ignore_list = copies.ignore_file(usual := git_config.in_xdg_folder("ignore"))
        if copies.texts[ignore_list].strip():
            _link(layout, usual, ignore_list)
        exported = [*self._own_signing(local), *(s.entry for s in git_config.of_environment())]
        layout.env |= git_config.as_variables(copies.adapted(exported, "/"))
        for file in _included_from_outside(layout, local):
            if not self._writable.touches(file) and not self._secrets.covers(
                os.path.realpath(file)
            ):
                _link(layout, file, copies.config(file))
        stand_ins = {**_configs_with_secrets(copies, named), **_refusals(copies, named)}
        identity = (self._identity, profile, git_config.system_files(), git_config.global_files())
        folder = self._root / hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]
        copies.write(folder)
        found = folder.stat()
        layout.mounts[GIT_COPIES] = Mount(
            view.OWN, True, (found.st_dev, found.st_ino), copy=str(folder)
        )
        granted = set(map(os.path.realpath, (*profile.read, *profile.write)))
        for real, copy in stand_ins.items():
            is_open = layout.kind_at(real) in view.SHOWN and real not in granted
            if is_open and not self._is_committed(real) and (mount := mount_of(real, view.SECRET)):
                on_host = f"{folder}{copy.removeprefix(GIT_COPIES)}"
                layout.mounts[real] = replace(mount, copy=on_host)
                layout.pin_above(real)
        for path in self._local_configs():
            if path not in granted:
                local_config.cover(layout, path)
        for path in named.hidden:
            if layout.kind_at(path) == view.READ and not within_any(path, granted):
                layout.cover(path, view.SECRET)
        layout.wanted = named.left_out
        add_transports(layout, profile, self._root)

    def _local_configs(self) -> list[str]:
        """Return the project's config files, unless the gateway would not use their logins."""
        checkout = self._writable.checkout
        if (common := own_repository.users_directory(self._state, checkout)) is None:
            return []
        return [f"{each}/config" for each in (common, *git.submodule_directories(checkout))]

    def _own_signing(self, local: Sequence[Setting]) -> list[Entry]:
        """Return the project's settings that need a stand-in, which only a variable can outrank."""
        entries = [s.entry for s in local if s.entry.section == "gpg" and not s.is_conditional]
        if not (entries and own_repository.users_directory(self._state, self._writable.checkout)):
            return []
        return [each for each in entries if signing.stand_in(each) or self._is_public(each)]

    def _is_public(self, entry: Entry) -> bool:
        path = git_config.path_in(entry.value, self._writable.checkout)
        return entry.key in signing.PUBLIC_FILES and not self._writable.touches(path)

    def _is_committed(self, path: str) -> bool:
        """Whether the project's own repository holds it, and would show a copy as a change."""
        index = view.within(path, self._writable.checkout) and git.index_of(os.path.dirname(path))
        return bool(index and git.holds_content(index, os.fsencode(git.read_text(path))))

    def _defaults(self, copies: Copies, local: Sequence[Setting]) -> Iterator[Entry]:
        """Yield the settings that come before the user's own."""
        yield entry_of("core.excludesfile", copies.ignore_file(git_config.in_xdg_folder("ignore")))
        # Its detached process could be ended halfway.
        yield entry_of("maintenance.auto", "false")
        entries = [
            each.entry for each in (*git_config.of_user(), *git_config.of_environment(), *local)
        ]
        yield from copies.adapted(signing.DEFAULTS, "/")
        yield entry_of("credential.helper", copies.program(launcher(module="git_login")))
        for entry in entries:
            if entry.section == "filter" and credentials.is_command(entry):
                needs = Scripts(self._writable, self._secrets)
                needs.add(paths_in(entry.value or ""))
                # git would pass over a filter that fails for want of these, and store the raw file.
                if needs.left_out or needs.with_secrets:
                    strict = (("clean", "cat"), ("smudge", "cat"), ("required", "true"))
                    yield from (entry._replace(name=name, value=value) for name, value in strict)


def _hooks(entry: Entry, start: str) -> list[str]:
    if entry.key != "core.hookspath":
        return []
    folder = git_config.path_in(entry.value, start)
    return [f"{folder}/{name}" for name in git_config.HOOKS]


def _includes(files: Iterable[str]) -> list[Entry]:
    return [entry_of("include.path", file) for file in files]


def _link(layout: Layout, file: str, copy: str) -> bool:
    """Put a link to the copy in a file's place. Return whether there was room for it."""
    folder, links = follow(os.path.dirname(file))
    place = os.path.join(folder, os.path.basename(file))
    if is_free := layout.kind_at(place) == view.ABSENT:
        layout.links.update(links | {place: copy})
    return is_free


def _place_global_files(layout: Layout, copies: Copies) -> list[str]:
    """Lead git to the global files' copies. Return those that the system's file must include."""
    usual, files = git_config.usual_global_files(), git_config.global_files()
    present = [file for file in usual if os.path.isfile(plan_inputs.note_path(file))]
    # A server's home is its own, and may have a config of its own.
    if layout.kind_at(real_home()) == view.PRIVATE:
        return [*map(copies.config, files)]
    linked = [file for file in present if _link(layout, file, copies.config(file))]
    if files == usual and linked == present:
        return []
    *earlier, last = map(copies.config, present if files == usual else files)
    layout.env["GIT_CONFIG_GLOBAL"] = last
    return earlier


def _included_from_outside(layout: Layout, local: Iterable[Setting]) -> Iterator[str]:
    """Yield the files that the repository's config includes, if their names say they are git's."""
    for file in (git_config.included_by(each) for each in local if each.entry.is_include):
        folder, name = os.path.split(os.path.realpath(file))
        is_gits = "gitconfig" in name or os.path.basename(folder) in ("git", ".gitconfig.d")
        if is_gits and os.path.isfile(file) and layout.kind_at(folder) == view.ABSENT:
            yield file


def _configs_with_secrets(copies: Copies, named: Scripts) -> dict[str, str]:
    """Map each config file that must not be read as it stands to its copy."""
    for template in filter(os.path.isfile, (f"{path}/config" for path in named.shown)):
        copies.config(template)
    return {
        os.path.realpath(file): copies.config(file)
        for file, text in copies.originals.items()
        if credentials.config_holds_secret(text, git_config.parse(text).entries)
    }


def _refusals(copies: Copies, named: Scripts) -> dict[str, str]:
    """Map each script that holds a credential to one that fails and says why."""
    return {
        path: copies.add(path, f"#!/bin/sh\n{credentials.refusal(path)}\n")
        for path in named.with_secrets
    }
