"""What is alive in one sandbox, and which call each of the observer's messages belongs to."""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from twogate.isolation.attribution.evidence import RefusalCollector, named_processes
from twogate.isolation.attribution.writes import note_open_files
from twogate.isolation.inside.channel import Message
from twogate.isolation.running_call import RunningCall

_MOST_NEWS = 10


@dataclass(eq=False)
class Call:
    """One call's place in a sandbox."""

    number: int
    collectors: list[RefusalCollector] = field(default_factory=list)
    open_files: set[int] = field(default_factory=set)
    in_background: bool = False
    running: RunningCall | None = None
    """None unless it is an agent's command."""
    outside: Mapping[str, str] | None = field(default=None, repr=False)
    """See `Command.outside`."""
    finished: asyncio.Future[Message] | None = None
    """The observer's account of its command's end. None until that is started."""

    @property
    def is_running(self) -> bool:
        return self.finished is not None and not self.finished.done()


class Calls:
    """The calls that have a sandbox on loan, and the processes that earlier ones left in it."""

    def __init__(self, on_empty: Callable[[], None]) -> None:
        self._on_empty = on_empty
        self._numbers = itertools.count(1)
        self._lent: dict[int, Call] = {}
        self._has_leftovers = False
        self._latest = Call(0)
        self.empty = asyncio.Event()
        self.empty.set()
        self.answered = asyncio.Event()
        """Set when the observer has said which leftovers it ended."""
        self.news: list[str] = []
        """What the model is to be told with the session's next result."""

    def __iter__(self) -> Iterator[Call]:
        return iter(tuple(self._lent.values()))

    def __len__(self) -> int:
        return len(self._lent)

    def add(self) -> Call:
        number = next(self._numbers)
        return self._lent.setdefault(number, Call(number))

    def remove(self, call: Call) -> None:
        self._lent.pop(call.number, None)

    def collectors_of(self, number: int | None) -> list[RefusalCollector]:
        return call.collectors if (call := self._lent.get(number or 0)) and call.is_running else []

    def running_call(self, number: int | None) -> RunningCall | None:
        """Return the call that answers for a process. For a leftover, that is the latest one."""
        return self.answering_for(number).running

    def answering_for(self, number: int | None) -> Call:
        return self._lent.get(number or 0, self._latest)

    def only_one(self) -> Call | None:
        """Return the call to which every process belongs, if there is one."""
        running = [call for call in self if call.is_running]
        return running[0] if len(running) == 1 and not self._has_leftovers else None

    def begin(self, call: Call) -> None:
        self._latest = call if call.running else self._latest
        call.finished = asyncio.get_running_loop().create_future()
        self.empty.clear()

    def tell(self, sentence: str) -> None:
        if sentence not in self.news:
            self.news = [*self.news, sentence][-_MOST_NEWS:]

    def take_in(self, message: Message) -> None:
        """Take in one of the observer's messages."""
        call = self._lent.get(message.get("command", 0))
        match message["type"]:
            case "finished":
                self._has_leftovers = not message["is_empty"]
                if call and call.finished and not call.finished.done():
                    call.finished.set_result(message)
                self._check_empty()
            case "empty":
                self._has_leftovers = False
                self._check_empty()
            case "ended":
                self.answered.set()
                if message["ended"] and message["why"]:
                    ended = named_processes(message["ended"])
                    self.tell(f"What was left running has been ended, {message['why']}: {ended}.")
            case "exited":
                for collector in (each for one in self for each in one.collectors):
                    collector.record(message)
            case _:
                if message.get("operation") == "undone" and not self.only_one():
                    self.tell(f"Every process was ended, since one changed {message['target']}.")
                if call and call.is_running:
                    for collector in call.collectors:
                        collector.record(message)
                    note_open_files(call.open_files, message)

    def _check_empty(self) -> None:
        if not self._has_leftovers and not any(call.is_running for call in self):
            self.empty.set()
            self._on_empty()
