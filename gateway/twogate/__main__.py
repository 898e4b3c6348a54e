"""The `twogate` program."""

import os
import sys


def _forget_current_folder() -> None:
    """Import nothing from the project that Twogate was started in, which the agent can write.

    `python -m`, PYTHONPATH and an editable install of that project all put it on the path.
    """
    here = os.path.realpath(os.getcwd())
    home = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    prefixes = tuple(os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix))

    def is_needed(entry: str) -> bool:
        real = os.path.realpath(entry)
        if not (real + os.sep).startswith(here.rstrip(os.sep) + os.sep) or real.startswith(
            prefixes
        ):
            return True
        siblings = ("twogate_audit", "twogate_policies")
        in_checkout = os.path.dirname(real) == os.path.dirname(home) and any(
            os.path.isdir(os.path.join(real, name)) for name in siblings
        )
        return real == home or in_checkout or real.endswith(("site-packages", "dist-packages"))

    sys.path[:] = filter(is_needed, sys.path)


def _hook_arguments(words: list[str]) -> list[str] | None:
    """`--config` may come before the command, as for every other."""
    at = 2 if words[:1] == ["--config"] else int(bool(words) and words[0].startswith("--config="))
    return [*words[at + 1 :], *words[:at]] if words[at : at + 1] == ["hook"] else None


def main() -> None:
    # The current folder may be gone, and a hook must still answer.
    try:
        _forget_current_folder()
    except FileNotFoundError:
        sys.path[:] = filter(os.path.isabs, sys.path)
    if (arguments := _hook_arguments(sys.argv[1:])) is not None:
        # An agent waits for this at every call, so the usual case loads not even `cli`.
        if {"--run", "--serve", "--help"}.isdisjoint(arguments):
            from twogate.entrances.hooks import client

            sys.exit(client.main(arguments))
        from twogate.cli.hook import hook

        sys.exit(hook(arguments))
    from twogate.entrances.garbage_collection import tune_for_starting

    tune_for_starting()
    from twogate.cli.app import run

    run()


if __name__ == "__main__":
    main()
