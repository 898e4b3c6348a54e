"""Fixed text that reaches a program through a substitution, as in `-m "$(cat <<'EOF' ...)"`.

Such a word counts as known only where it is a message, and so neither an option nor code.
"""

import re
from itertools import pairwise

from twogate.actions.shell.programs import package_managers, registry
from twogate.actions.shell.programs.launchers import RUNS_OTHERS
from twogate.actions.shell.state import Arg, LikelyText
from twogate.actions.shell.syntax import tree

_LONG = r"--(?:message|body|title|notes?|description|comment|subject|summary|text|reason)"
_OPTION = re.compile(rf"-[a-z]{{0,4}}m|{_LONG}")
_ATTACHED = re.compile(rf"-[asq]*m.|{_LONG}=", re.S)
_OF_FORGES = re.compile(r"-[bcdnt]")
_FIELD = re.compile(r"(?:body|title|description|message)=")
_TAKE_CODE = RUNS_OTHERS - package_managers.EXAMINERS.keys()
_CAT = (["cat"], ["cat", "-"], ["/bin/cat"], ["/usr/bin/cat"])
_ESCAPES = {"\\n": "\n", "\\t": "\t", "%%": "%"}


def fixed_output(node: tree.Node) -> tuple[str, str] | None:
    """Return the program of a command that only prints fixed text, and that text."""
    if not isinstance(node, tree.Simple) or node.assignments:
        return None
    words = [_literal(word) for word in node.words]
    match words, node.redirects:
        case _, [tree.Redirect("<<" | "<<<", body, "")] if words in _CAT:
            text = _literal(body)
        case ["echo", str(line)], [] if "\\" not in line and not line.startswith("-"):
            text = line
        case ["printf", str(form), *values], [] if None not in values:
            text = _formatted(form, [value or "" for value in values])
        case _:
            return None
    return None if text is None else (str(words[0]), text.rstrip("\n"))


def _literal(word: tree.Word) -> str | None:
    texts = [part for part in word if isinstance(part, tree.Text) and is_inert(part)]
    return "".join(part.value for part in texts) if len(texts) == len(word) else None


def is_inert(text: tree.Text) -> bool:
    """Whether no expansion applies to it."""
    return text.quoted or re.fullmatch(r"[\w./=-]*", text.value) is not None


def _formatted(form: str, values: list[str]) -> str | None:
    """Return what printf prints, if its format has no more than `%s`, line ends and tabs."""
    pieces = re.split(r"(%.?|\\.?)", form, flags=re.S)
    count = pieces[1::2].count("%s")
    is_simple = set(pieces[1::2]) <= {"%s", *_ESCAPES} and not form.startswith("-")
    # It uses its format again for as long as values are left.
    turns = max(1, -(-len(values) // count)) if count else 1
    if not is_simple or turns * len(form) > 1 << 16:
        return None
    rest = iter(values)
    return "".join(
        next(rest, "") if piece == "%s" else _ESCAPES.get(piece, piece) for piece in pieces * turns
    )


def exact_text(arg: Arg) -> str | None:
    """Return the text that an unknown word is sure to be, if there is one."""
    output = arg.output
    return output.text if isinstance(output, LikelyText) and output.is_exact else None


def names_a_message(program: str, option: str) -> bool:
    """Whether the word after this option of a program is a message."""
    family = registry.family(program)
    is_of_forge = family in ("gh", "glab") and _OF_FORGES.fullmatch(option)
    return family not in _TAKE_CODE and bool(is_of_forge or _OPTION.fullmatch(option))


def holds_a_message(program: str, word: str) -> bool:
    """Whether this word is an option with a message attached."""
    return registry.family(program) not in _TAKE_CODE and _ATTACHED.match(word) is not None


def with_known_messages(argv: list[Arg]) -> list[Arg]:
    """Put its text in the place of each substitution that is a fixed message."""
    known, program = argv[:1], argv[0].text
    is_value = has_options = False
    for before, arg in pairwise(argv):
        has_options = (has_options or len(known) == 1) and (is_value or before.text != "--")
        # In `-m -m x`, the second `-m` is the message.
        is_value = has_options and not is_value and names_a_message(program, before.text)
        text = exact_text(arg) if arg.single and has_options else None
        is_field = program == "gh" and before.text in ("-f", "--raw-field")
        # What is attached must have been written out, and not be the start of the text itself.
        is_attached = holds_a_message(program, arg.text) or (is_field and _FIELD.match(arg.text))
        known.append(Arg(text) if text is not None and (is_value or is_attached) else arg)
    return known
