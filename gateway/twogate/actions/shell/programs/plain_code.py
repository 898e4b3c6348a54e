"""Tells shell code that zsh, ksh, fish and the rest read just as bash does."""

import re

from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.plain import parse_plain

# Even in single quotes, fish acts on a backslash. zsh expands a `=` that starts a word or a value.
_PIECE = re.compile(
    r"""[\w./:,+@-]+|(?<=\w)[=~]|'[^'\\]*'|"[^"\\$`]*"|\\'|[ \t\n;]+|&&|\|\|?""", re.A
)
# Other shells' own commands do more than bash's: zsh's `printf %d` and `test -t` can run code.
_DIFFERENT = re.compile(
    r"[.:]|printf|test|exit|return|break|continue|shift|set|unset|read|wait|eval|exec|source|trap"
    r"|command|builtin|alias|pushd|popd|type|which|sleep|noglob|nocorrect|repeat|foreach|coproc"
    r"|and|or|not|begin|end|-"
)
_LONGEST = 1 << 16


def is_plain(shell: str, code: str) -> bool:
    """Whether it is only programs with literal words, in lists and pipes."""
    if len(code) > _LONGEST or sum(map(len, _PIECE.findall(code))) != len(code):
        return False
    # These two expand history, and end a command at a line's end, even in quotes.
    if shell in ("csh", "tcsh") and re.search(r"[!\n]", code):
        return False
    node = parse_plain(code)
    return node is not None and _has_only_programs(node, in_pipe=False)


def _has_only_programs(node: tree.Node, *, in_pipe: bool) -> bool:
    match node:
        case tree.Chain(links):
            return all(_has_only_programs(link, in_pipe=in_pipe) for _, link in links)
        case tree.Pipeline(stages):
            return all(_has_only_programs(stage, in_pipe=True) for stage in stages)
        case tree.Simple(words):
            name = "".join(part.value for part in words[0] if isinstance(part, tree.Text))
            # In zsh and ksh, a `cd` at the end of a pipe moves the shell itself.
            return not (_DIFFERENT.fullmatch(name) or (in_pipe and name == "cd"))
    return False
