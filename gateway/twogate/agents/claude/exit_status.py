"""The exit statuses that Claude Code takes for an answer rather than a failure.

It knows these programs by name, and of a wrapped command it sees only the wrapper's.
"""

import os
import re
import shlex

_ANSWERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "rg"), "no match"),
    **dict.fromkeys(("test", "["), "the condition is false"),
    "diff": "the files differ",
    "find": "some paths could not be searched",
}


def meaning_of_status_one(command: str) -> str | None:
    """Return what 1 means, if the last program gives it as an answer and no other could have."""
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
