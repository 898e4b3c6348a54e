"""`twogate hook`. An agent starts it for every call, so it is dispatched before typer loads."""

HELP = """Usage: twogate hook AGENT [--config FILE | --user]

Answer one of an agent's hooks. AGENT is {agents}, and the
payload comes on standard input. `twogate init AGENT` makes the agent call this."""


def hook(arguments: list[str]) -> int:
    """`--serve` is private: it runs the background gateway."""
    match arguments:
        case ["--serve", path, config, root, listener, lock]:
            from twogate.entrances.garbage_collection import tune_for_starting

            tune_for_starting()
            from twogate.cli.diagnostics import log_to_stderr
            from twogate.entrances.hooks.daemon import serve

            log_to_stderr()
            serve(path, config, root, int(listener), int(lock))
            return 0
    if "--help" in arguments:
        from twogate import known_agents

        *others, last = known_agents.names()
        print(HELP.format(agents=f"{', '.join(others)} or {last}"))
        return 0
    from twogate.entrances.hooks import client

    return client.main(arguments)
