"""Follows a command's control flow, through every state that the shell could be in.

Both branches of each condition are followed, so one point in a command has a list of states. When
there are too many, they are merged, and what they disagree on becomes unknown.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from twogate.actions.limits import WorkLimit
from twogate.actions.shell.effects import Effects
from twogate.actions.shell.evaluate import messages, outputs
from twogate.actions.shell.evaluate.builtins import BUILTINS, EndStates, either_way
from twogate.actions.shell.evaluate.expansion import Expander, Substituted, is_number
from twogate.actions.shell.evaluate.variables import assign
from twogate.actions.shell.programs import registry
from twogate.actions.shell.programs.invocation import Invocation, Launch, Script, texts
from twogate.actions.shell.programs.launchers import BUILTIN_WRAPPERS
from twogate.actions.shell.programs.options import parse
from twogate.actions.shell.state import (
    MOST_STATES,
    TOO_MANY_STATES,
    Arg,
    LikelyText,
    Listing,
    Output,
    ShellState,
    Stdin,
    either,
    joined,
    unknown,
)
from twogate.actions.shell.syntax import tree
from twogate.actions.shell.syntax.parser import Parser
from twogate.model import Action

_MOST_STEPS = 50_000
_MOST_REPEATS = 12_000
_MOST_ITERATIONS = 8
_MOST_UNLIKELY = 6
_DEEPEST = 60
_TOO_DEEP = f"the command is nested more than {_DEEPEST} levels deep"
_TOO_LONG = f"loops, functions and branches are followed for only {_MOST_REPEATS:,} steps"
_TOO_MANY_STEPS = f"the command takes more than {_MOST_STEPS:,} steps to follow"
_JUMPS = ("break", "continue", "return")


class Walker:
    """Walks a syntax tree, and reports what each command in it does to `effects`."""

    def __init__(self, effects: Effects) -> None:
        self._effects, self._parser = effects, Parser()
        self._assign = functools.partial(assign, effects)
        self._expander = Expander(effects, self._substitute)
        self._repeats = WorkLimit(_MOST_REPEATS)
        """Once this is spent, loops and functions are no longer followed iteration by iteration."""
        self._steps = WorkLimit(_MOST_STEPS, _TOO_MANY_STEPS)
        self._depth = 0
        self._stdin = Stdin()
        self._ran: list[str] = []
        """Every program so far. A slice of it says whose output a pipe carries."""
        self._printed: str | None = None
        self._argv: list[Arg] = []
        """The words of the simple command that ended last."""
        self._jumps: list[ShellState] = []
        self._uncalled: dict[tree.Function, ShellState] = {}
        self._calling: dict[tree.Function, ShellState] = {}

    def follow(self, command: str, cwd: str | None) -> None:
        """Walk a whole command, and then each function that it defines but never calls."""
        self._walk(tree.Source(command), [ShellState(cwd)])
        while self._uncalled:
            function, state = self._uncalled.popitem()
            self._effects.opaque(f"when the function {function.name} runs is not known")
            self._walk(function.body, [replace(state, arguments=None)])

    @contextlib.contextmanager
    def _with_stdin(self, stdin: Stdin) -> Iterator[None]:
        before, self._stdin = self._stdin, stdin
        try:
            yield
        finally:
            self._stdin = before

    def _spend(self, amount: int = 1) -> None:
        self._repeats.spend(amount)
        self._steps.spend_or_raise(amount)

    def _merged_if_many(self, states: Iterable[ShellState]) -> list[ShellState]:
        """Drop repeated states, and merge the rest if there are too many."""
        distinct = list({id(state): state for state in states}.values())
        if len(distinct) > 1:
            likely = {state.key: state for state in distinct if not state.is_unlikely}
            distinct = list({each.key: likely.get(each.key, each) for each in distinct}.values())
        # Each `cd` that may fail doubles them. What would really run is kept apart.
        if len(unlikely := [state for state in distinct if state.is_unlikely]) > _MOST_UNLIKELY:
            distinct = [state for state in distinct if not state.is_unlikely]
            distinct.append(functools.reduce(ShellState.merged, unlikely))
        if len(distinct) <= (MOST_STATES if self._repeats.left > 0 else 1):
            return distinct
        why = TOO_MANY_STATES if self._repeats.left > 0 else _TOO_LONG
        merged = functools.reduce(functools.partial(ShellState.merged, at_limit=True), distinct)
        if any(each.functions != merged.functions for each in distinct):
            self._effects.unfollowed(why)
        if any((each.cwd, each.arguments) != (merged.cwd, merged.arguments) for each in distinct):
            self._effects.limit_met = why
        return [merged]

    def _walk(self, node: tree.Node, states: list[ShellState]) -> EndStates:
        if self._depth >= _DEEPEST:
            self._effects.unfollowed(_TOO_DEEP)
            return either_way(*states)
        self._depth += 1
        ends = [self._step(node, state) for state in self._merged_if_many(states)]
        self._depth -= 1
        if len(ends) == 1 and len(ends[0].either) <= 2:
            return ends[0]
        return EndStates(
            self._merged_if_many(state for end in ends for state in end.success),
            self._merged_if_many(state for end in ends for state in end.failure),
        )

    def _step(self, node: tree.Node, state: ShellState) -> EndStates:  # noqa: C901 - a case for each node
        self._spend()
        match node:
            case tree.Simple():
                return self._simple(node, state)
            case tree.Chain(links):
                return self._chain(links, state)
            case tree.Pipeline(stages):
                self._pipeline(stages, state)
            case tree.Not(body):
                end = self._walk(body, [state])
                return EndStates(end.failure, end.success)
            case tree.If(condition, then, otherwise):
                test = self._walk(condition, [state])
                yes = self._walk(then, test.success or [state])
                no = self._walk(otherwise, test.failure or [state])
                return either_way(*yes.either, *no.either)
            case tree.Repeat(body):
                return self._repeat(body, [state])
            case tree.For():
                return self._for(node, state)
            case tree.Function(name):
                state = replace(state, functions={**state.functions, name: node})
                self._spend(len(state.functions) // 10)
                self._uncalled[node] = state
            case tree.Redirected():
                return self._redirected(node, state)
            case tree.Inspect():
                self._inspect(node, state)
            case tree.Source(text, known):
                self._spend(len(text) // 1000)
                return self._walk(self._parser.parse(text, known=known), [state])
            case tree.Unreadable(why, may_hide):
                (self._effects.unfollowed if may_hide else self._effects.opaque)(why)
        return either_way(state)

    def _chain(self, links: tuple[tuple[str, tree.Node], ...], state: ShellState) -> EndStates:
        # What cannot be reached, as after `exit`, is followed all the same.
        end = either_way(state)
        for operator, node in links:
            if operator == "&&":
                after = self._walk(node, end.success or [state])
                end = EndStates(after.success, self._merged_if_many(end.failure + after.failure))
            elif operator == "||":
                after = self._walk(node, end.failure or [state])
                end = EndStates(self._merged_if_many(end.success + after.success), after.failure)
            else:
                end = self._walk(node, end.either or [state])
        return end

    def _pipeline(self, stages: tuple[tree.Node, ...], state: ShellState) -> Output | None:
        stdin = self._stdin
        output: Output | None = None
        for stage in stages:
            start, literal = len(self._ran), outputs.is_literal(stage, state)
            listing = output if literal and isinstance(output, Listing) else None
            # Whatever else reads the input first could leave xargs half of a name.
            takes = listing and isinstance(stage, tree.Simple) and stage.words[0] == _XARGS
            if stage is not stages[0] and not state.functions and _is_lone_ripgrep(stage):
                stdin = replace(stdin, is_pipe=True)
            with self._with_stdin(replace(stdin, listing=listing) if takes else stdin):
                self._walk(stage, [state])
            printed = self._printed if isinstance(stage, tree.Simple) else None
            output = outputs.output_of(self._argv, state.cwd, listing) if literal else None
            stdin = Stdin(stdin.sources.union(self._ran[start:]), printed)
        return output

    def _substitute(self, body: tree.Node, state: ShellState, pipe: str) -> Substituted:
        start = len(self._ran)
        output = self._pipeline(body.stages if isinstance(body, tree.Pipeline) else (body,), state)
        if not state.functions and (fixed := messages.fixed_output(body)):
            program = registry.program_named(fixed[0], state)
            is_real = not registry.may_be_planted(program, self._effects.paths, state.cwd)
            output = LikelyText(fixed[1], is_exact=is_real)
        return frozenset() if pipe == ">" else self._stdin.sources.union(self._ran[start:]), output

    def _redirected(self, node: tree.Redirected, state: ShellState) -> EndStates:
        start = len(self._ran)
        stdin, files = self._expander.redirects(node.redirects, state, self._stdin)
        with self._with_stdin(stdin):
            end = self._walk(node.body, [state])
        self._effects.downloads.note(files, state.cwd, (*stdin.sources, *self._ran[start:]))
        return EndStates(end.success, [*end.failure, state])

    def _walk_body(
        self, body: tree.Node, states: list[ShellState]
    ) -> tuple[list[ShellState], list[ShellState]]:
        """Return the states after a loop's or function's body, and those that jumped out of it."""
        start = len(self._jumps)
        end = self._walk(body, states)
        jumped = self._jumps[start:] = self._merged_if_many(self._jumps[start:])
        return self._merged_if_many(end.either + jumped) or states, jumped

    def _repeat(self, body: tree.Node, states: list[ShellState]) -> EndStates:
        """Walk a loop, forgetting what each iteration changes, until the state is stable."""
        state = functools.reduce(ShellState.merged, states)
        for _ in range(_MOST_ITERATIONS):
            ends = self._walk_body(body, [state])[0]
            before, state = state, functools.reduce(ShellState.merged, ends, state)
            if state == before:
                return either_way(state)
        self._effects.unfollowed(f"a loop still changes variables after {_MOST_ITERATIONS} turns")
        return either_way(state)

    def _for(self, loop: tree.For, state: ShellState) -> EndStates:
        values = self._expander.words(loop.words, state)
        states, sources = [state], joined(values).sources
        left: list[ShellState] = []
        for value in values:
            if (is_spent := self._repeats.left <= 0) or not value.known:
                anything = unknown(f"${loop.name}", sources)
                during = [self._assign(each, loop.name, anything) for each in states]
                turn = tree.sequence(tree.Simple((), ((loop.name, _ANYTHING),)), loop.body)
                states = self._merged_if_many([*states, *self._repeat(turn, during).either])
                left = self._merged_if_many(left + states)
                if is_spent:
                    self._effects.limit_met = _TOO_LONG
                    break
                continue
            states = [self._assign(each, loop.name, value) for each in states]
            states, jumped = self._walk_body(loop.body, states)
            left = self._merged_if_many(left + jumped)
        if not values:
            self._walk(loop.body, [self._assign(state, loop.name, unknown(f"${loop.name}"))])
        return either_way(*states, *left)

    def _inspect(self, node: tree.Inspect, state: ShellState) -> None:
        for word in node.words:
            self._expander.value(word, state)
        for word in node.files:
            self._effects.read_metadata(self._expander.value(word, state), state.cwd)
        for word in node.numbers:
            if not is_number(value := self._expander.value(word, state)):
                self._effects.opaque(f"{value.text} is evaluated, which can run a command")

    def _simple(self, node: tree.Simple, state: ShellState) -> EndStates:
        actions, ran = self._effects.actions, len(self._ran)
        pipes = [word for word in node.words if _is_output_pipe(word)]
        argv = self._expander.words((_PIPE if _is_output_pipe(w) else w for w in node.words), state)
        self._spend(len(argv) // 20)
        inner = state
        for name, word in node.assignments:
            value = self._expander.value(word, inner)
            if name != "IFS" or texts(argv[:1]) != ["read"] or "read" in state.functions:
                inner = self._assign(inner, name, value, exported=bool(argv))
        later = tuple(each for each in node.redirects if _is_output_pipe(each.target))
        start = len(actions)
        now = tuple(each for each in node.redirects if not _is_output_pipe(each.target))
        stdin, files = self._expander.redirects(now, state if argv else inner, self._stdin)
        opened, actions[start:] = actions[start:], []
        with self._with_stdin(stdin):
            end = self._run(argv, inner) if argv else either_way(inner)
        actions += opened
        if files:
            self._effects.downloads.note(files, state.cwd, (*stdin.sources, *self._ran[ran:]))
        if pipes := pipes + [each.target for each in later]:
            with self._with_stdin(Stdin(stdin.sources.union(self._ran[ran:]))):
                self._expander.words(pipes, state)
        self._printed, self._argv = outputs.printed(argv, stdin), argv
        if argv and node.assignments:
            # Whether the assignments outlast the command depends on it, and on the shell's mode.
            names = [name for name, _ in node.assignments]
            end = EndStates(
                [_forget(each, names, state) for each in end.success],
                [_forget(each, names, state) for each in end.failure],
            )
        return EndStates(end.success, [*end.failure, state]) if node.redirects else end

    def _run(self, argv: list[Arg], state: ShellState, *, functions: bool = True) -> EndStates:
        """Walk a command as the shell looks it up: as a function, a builtin or a program."""
        name, args = argv[0].text, argv[1:]
        if not argv[0].known:
            return self._launch(argv, state)
        if functions and name in state.functions:
            return self._function(state.functions[name], args, state)
        if name in BUILTIN_WRAPPERS:
            return self._prefixed(argv, state)
        if name == "eval":
            return self._eval(argv, state)
        if name == "exit":
            # With more than one argument, `exit` reports an error and does not exit.
            exits = len(args) < 2 and all(arg.single for arg in args)
            return EndStates([], []) if exits else either_way(state)
        if name in _JUMPS:
            self._jumps.append(state)
            return either_way(state)
        if name not in BUILTINS:
            return self._launch(argv, state)
        call, start = self._call(name, args, state), len(self._effects.actions)
        end = BUILTINS[name](call, state)
        self._finish(call, name, argv, state, start)
        return end

    def _prefixed(self, argv: list[Arg], state: ShellState) -> EndStates:
        name = argv[0].text
        options = parse(argv[1:], BUILTIN_WRAPPERS[name].options + " -a=", stop=True)
        if name == "command" and options.has("-v -V"):
            return self._launch([Arg("type"), *options.operands], state)
        if not options.all_known or options.has("-a") or len(argv) > 1000:
            self._effects.opaque(f"what `{name}` does with these words is not known")
        words = options.operands
        while len(words) > 1 and all(word.text in BUILTIN_WRAPPERS for word in words[:2]):
            words = words[1:]
            self._spend()
        return self._run(words, state, functions=False) if words else either_way(state)

    def _function(self, function: tree.Function, args: list[Arg], state: ShellState) -> EndStates:
        inner = replace(state, arguments=tuple(args) if all(a.single for a in args) else None)
        if function in self._calling:
            # In the same state it can only do again what is being followed already.
            note = Effects.opaque if self._calling[function] == inner else Effects.unfollowed
            note(self._effects, f"the function {function.name} calls itself")
            return either_way(state)
        if self._repeats.left <= 0:
            self._effects.unfollowed(_TOO_LONG)
            return either_way(state)
        self._uncalled.pop(function, None)
        self._calling[function] = inner
        ends = self._walk_body(function.body, [inner])[0]
        del self._calling[function]
        # Any variable that it changed may have been local.
        restored = (replace(end, arguments=state.arguments) for end in ends)
        return either_way(*(_forget(end, end.variables, state) for end in restored))

    def _eval(self, argv: list[Arg], state: ShellState) -> EndStates:
        code = joined(argv[2:] if texts(argv[1:2]) == ["--"] else argv[1:])
        if not code.known:
            call = self._call("eval", argv[1:], state)
            call.fed_by(code.sources)
            self._finish(call, "eval", argv, state, len(self._effects.actions))
        return self._walk(tree.Source(code.text, code.known), [state])

    def _call(self, name: str, args: list[Arg], state: ShellState) -> Invocation:
        return Invocation(name, args, state.cwd, self._stdin, self._effects)

    def _launch(self, argv: list[Arg], state: ShellState) -> EndStates:
        if any(arg.output for arg in argv):
            argv = messages.with_known_messages(argv)
            if likely := outputs.likely_words(argv):
                self._start(Launch(likely, state.cwd), state)
            argv = outputs.trust_harmless_outputs(argv, state.cwd, self._effects)
        word, start = argv[0], len(self._effects.actions)
        is_path = "/" in word.text or not word.known
        downloaders = self._effects.downloads.of(word, state.cwd) if is_path else frozenset()
        if not word.known or not word.text or word.glob is not None:
            self._effects.opaque(f"the program {word.text} is not known before the command runs")
            if downloaders or (word.sources and not word.text.rpartition(")")[2].startswith("/")):
                call = self._call("eval", argv, state)
                call.fed_by(word.sources | downloaders)
                self._finish(call, "eval", [Arg("eval"), *argv], state, start)
            if not word.known:
                self._ran += joined(argv).sources
            if not word.known or not word.text:
                return either_way(state)
        program = registry.program_named(word.text, state)
        call = self._call(registry.family(program), argv[1:], state)
        registry.examine(call)
        if downloaders:
            call.fed_by(downloaders)
        if registry.may_be_planted(program, self._effects.paths, state.cwd):
            call.read_only = call.transparent = call.takes_anything = False
        self._finish(call, program, argv, state, start)
        return either_way(state)

    def _finish(
        self, call: Invocation, program: str, argv: list[Arg], state: ShellState, start: int
    ) -> None:
        """Add the `exec` action before those derived from it, and walk what the program starts."""
        self._ran += (source for arg in argv for source in arg.sources)
        self._ran += call.downloaders
        if call.written:
            sources = (call.name, *call.downloaders, *call.stdin.sources)
            self._effects.downloads.note(call.written, call.cwd, sources)
        if not call.transparent:
            self._ran.append(call.name)
            hidden = None if call.takes_anything else next((a for a in argv if not a.known), None)
            facts = {
                "program": program,
                "argv": [program, *texts(argv[1:])],
                "cwd": state.cwd,
                "subcommand": None,
                "args": texts(argv[1:]),
                "read_only": call.read_only and hidden is None,
                "fed_by": [],
            }
            self._effects.actions.insert(start, Action("exec", facts | call.facts))
            if hidden is not None:
                self._effects.opaque(f"{hidden.text} is not known before the command runs")
        for started in call.starts:
            self._start(started, state)

    def _start(self, started: Launch | Script, state: ShellState) -> None:
        if isinstance(started, Script):
            kept = {k: v for k, v in state.variables.items() if k in ("PATH", "HOME")}
            shell = ShellState(state.cwd, kept, arguments=started.arguments)
            with self._with_stdin(Stdin(self._stdin.sources)):
                self._walk(tree.Source(started.text, started.known), [shell])
        elif self._depth >= _DEEPEST:
            self._effects.unfollowed(_TOO_DEEP)
        elif started.argv:
            self._spend(1 + len(started.argv) // 20)
            state = replace(state, cwd=started.cwd)
            for name, value in started.variables:
                state = self._assign(state, name, value, exported=True)
            self._depth += 1
            self._launch(started.argv, state)
            self._depth -= 1


_XARGS: tree.Word = (tree.Text("xargs"),)
_ANYTHING: tree.Word = (tree.Computed("...", quoted=True, names=()),)
_PIPE: tree.Word = (tree.Substitution(tree.NOTHING, "", quoted=True, pipe=">"),)


def _is_output_pipe(word: tree.Word) -> bool:
    """Whether it is `>(...)`, which is walked after the command that writes to it."""
    return len(word) == 1 and isinstance(word[0], tree.Substitution) and word[0].pipe == ">"


def _is_lone_ripgrep(node: tree.Node) -> bool:
    """Whether this stage only runs `rg`, and nothing changes its input."""
    return (
        isinstance(node, tree.Simple)
        and node.words[:1] == ((tree.Text("rg"),),)
        and not node.assignments
        and all(each.operator[0] != "<" and each.descriptor != "0" for each in node.redirects)
        and all(
            isinstance(part, tree.Text | tree.Variable)
            for word in (*node.words, *(each.target for each in node.redirects))
            for part in word
        )
    )


def _forget(state: ShellState, names: Iterable[str], before: ShellState) -> ShellState:
    """Make unknown each of these variables that differs from `before`."""
    for name in list(names):
        if state.get(name) != before.get(name):
            state = state.set(name, either(name, state.get(name), before.get(name)))
    return state
