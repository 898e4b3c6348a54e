"""`twogate audit show`."""

from datetime import tzinfo
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.audit.options import TzOption
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption, print_field
from twogate.errors import UsageError
from twogate.formats.text import visible
from twogate.state.filters import zone_of
from twogate.views.call import entry_fields
from twogate.views.gates import way_through_gates
from twogate_audit import times
from twogate_audit.read.stories import Story, find_stories


def show(
    call: Annotated[str, typer.Argument(metavar="ID", help="The gateway's id, or a call id.")],
    tz: TzOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell one call's whole story."""
    zone, found = zone_of(tz), False
    with reading_log(place_of(config)) as store:
        for story in find_stories(store, call, store.running.includes) if store else ():
            if as_json:
                output.print_json(story.to_json())
            else:
                _print_story(story, zone, apart=found)
            found = True
    if not found:
        raise UsageError(f"no call has the id {call!r}; see `twogate audit list`")


def _print_story(story: Story, zone: tzinfo | None, apart: bool) -> None:
    call = story.call
    print("\n" * apart + visible(f"Call {call.id}: {call.status}"))
    names = {**call.names, "subagent": call.first.subagent}
    for key in ("tool", "call_id", "session_id", "principal", "agent", "subagent", "workspace"):
        if name := names.get(key):
            print_field(key, name)
    if call.status == "unresolved":
        print_field("note", way_through_gates(story).ending)
    for entry in story.entries:
        when = times.local(entry.record.time, zone)
        print("\n" + visible(f"{when}  {entry.fields['type']} (record {entry.record.seq})"))
        for name, text in entry_fields(entry):
            print_field(name, text)
