"""The command line that an agent's shell runs in place of the original."""

import os
import re
import shlex

from twogate.agents.events import Event
from twogate.entrances.hooks.wrapper import FOLDER_CHANNEL
from twogate.launch import twogate_argv

_MAY_CHANGE_FOLDER = re.compile(r"\b(cd|pushd|popd|source|eval)\b|(^|[;&|({\s])\.\s")
_FOUND_NOTHING = dict.fromkeys(("grep", "egrep", "fgrep", "rg"), "no match")
_ANSWERS = {
    **_FOUND_NOTHING,
    **dict.fromkeys(("test", "["), "the condition is false"),
    "diff": "the files differ",
    "find": "some paths could not be searched",
}
_LONG = 8192


def keeps_folder(event: Event, command: str) -> bool:
    """Codex and Gemini start every command afresh."""
    return event.agent in ("claude", "cursor") and bool(_MAY_CHANGE_FOLDER.search(command))


def runs_in_background(event: Event) -> bool:
    flags = (event.arguments.get(key) for key in ("run_in_background", "is_background"))
    return event.tool == "Monitor" or any(flag in (True, "true") for flag in flags)


def quoted(command: str) -> str:
    """A line is quoted again by the agent, and the kernel takes only 128 KiB in an argument."""
    single = shlex.quote(command)
    if len(single) < _LONG:
        return single
    return min(single, '"' + re.sub(r'[\\"$`]', r"\\\g<0>", command) + '"', key=len)


def rewritten(event: Event, command: str, socket_path: str, ticket: str) -> str:
    start = shlex.join([*twogate_argv(), "hook", "--run", f"{socket_path}#{ticket}"])
    wrapper = f"{start} {quoted(command)}"
    if not keeps_folder(event, command):
        return wrapper
    return (
        f"{{ _folder=$({wrapper} {FOLDER_CHANNEL}>&1 1>&4 4>&-); }} 4>&1; _status=$?; "
        '[ -d "$_folder" ] && cd -- "$_folder"; (exit $_status)'
    )


def meaning_of_status_one(command: str) -> str | None:
    """What 1 means, if the last program gives that as an answer and nothing else could have."""
    words = shlex.shlex(command.strip().replace("\n", " ; "), posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    programs = [""]
    try:
        for word in words:
            if word == ";":
                programs = [""]
            elif word in ("|", "||", "|&"):
                programs[-1] = ""
            elif word == "&&":
                programs.append("")
            else:
                programs[-1] = programs[-1] or os.path.basename(word)
    except ValueError:
        return None
    if re.search(r"\b(pipefail|errexit|exit|set -\w*e)", command):
        return None
    return _ANSWERS.get(programs[-1]) if set(programs[:-1]) <= {"cd"} else None
