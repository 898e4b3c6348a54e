"""`twogate demo`."""

import typer


def demo() -> None:
    """Watch a scripted agent meet every kind of result, in a scratch folder."""
    import asyncio

    from twogate.cli.demo_story import tell

    if not asyncio.run(tell()):
        raise typer.Exit(1)
