"""Joins the variables that were chosen for a program with those that its sandbox sets."""

import os
from collections.abc import Mapping

from twogate.isolation import temporary
from twogate.isolation.executor import Executor
from twogate.isolation.network.java import APPENDED, with_options
from twogate.isolation.plan.environment import basic_environment, environment


def command_variables(executor: Executor, outside: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of a command that was started among other ones than the gateway."""
    return _joined(executor, environment(executor.profile, outside))


def basic_variables(executor: Executor) -> dict[str, str]:
    """Return the short list, for a program that must not load what the agent can write.

    `PYTHONPATH`, `NODE_OPTIONS`, `BASH_ENV` and many more may point into the workspace.
    """
    return _joined(executor, basic_environment(executor.profile, os.environ))


def _joined(executor: Executor, chosen: dict[str, str]) -> dict[str, str]:
    if (spec := getattr(executor, "spec", None)) is None:  # no sandbox
        return chosen
    from twogate.isolation.plan.private_folders import temporary_variables  # only Linux has this

    usual = environment(executor.profile)
    added = {
        name: value
        for name, value in executor.env.items()
        if usual.get(name) != value and name not in temporary.VARIABLES
    }
    for name in added.keys() & {*APPENDED}:
        added[name] = added[name].removeprefix(usual.get(name, "")).strip()
    return with_options(chosen, added) | temporary_variables(spec.layout, chosen)
