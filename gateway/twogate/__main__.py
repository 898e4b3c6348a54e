"""The `twogate` program."""

import sys

from twogate.launch import forget_current_folder


def _hook_arguments(words: list[str]) -> list[str] | None:
    """`--config` may come before the command, as for every other."""
    at = 2 if words[:1] == ["--config"] else int(bool(words) and words[0].startswith("--config="))
    return [*words[at + 1 :], *words[:at]] if words[at : at + 1] == ["hook"] else None


def main() -> None:
    forget_current_folder()
    if (arguments := _hook_arguments(sys.argv[1:])) is not None:
        # An agent waits for this at every call, so the usual case loads not even `cli`.
        if {"--serve", "--help"}.isdisjoint(arguments):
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
