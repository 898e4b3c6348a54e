"""Files, rules and tools, made up from a seed so that no run has the inputs of another."""

import json
import random
import string
from dataclasses import dataclass

from peering.clients import Json


@dataclass(frozen=True)
class Size:
    name: str
    files: int = 20
    text: int = 2_000
    """Bytes that a call reads or writes."""
    transfer: int = 20_000
    """Bytes that are cloned, pushed or downloaded."""
    calls: int = 10
    """How many the log holds beforehand. A tenth of them wait for approval."""
    rules: int = 5
    tools: int = 5


SMALL = Size("small")
LARGE = Size("large", files=2_000, text=400_000, transfer=5_000_000, calls=200)
MANY_TOOLS = Size("2,000 tools", tools=2_000)
MANY_RULES = Size("5,000 rules", rules=5_000)


class Inputs(random.Random):
    def word(self) -> str:
        return "".join(self.choices(string.ascii_lowercase, k=self.randint(5, 10)))

    def text(self, size: int) -> str:
        words = [self.word() for _ in range(min(size // 8, 500))]
        lines = (" ".join(self.choices(words, k=9)) + "\n" for _ in range(size // 54 + 1))
        return "".join(lines)[:size]

    def rule(self) -> str:
        """A rule of one of the cookbook's kinds, which matches no call of the benchmark."""
        name = self.word()
        conditions = self.choice(
            [
                [f'input.tool.name == "{name}"', f"input.args.amount > {self.randrange(1000)}"],
                ['input.action.kind == "exec"', f'input.action.program == "{name}"'],
                ['input.action.kind == "connect"', f'endswith(input.action.host, ".{name}.test")'],
                ['input.action.kind == "write"', f'startswith(input.action.path, "/srv/{name}/")'],
                [f'input.tool.name in {{"{name}", "{self.word()}"}}', "not input.context.ticket"],
                [f'"{name}" in input.principal.groups', 'input.action.kind == "read"'],
            ]
        )
        reason = json.dumps({"id": name, "reason": f"Mind {self.word()}."})
        body = "".join(f"\t{condition}\n" for condition in conditions)
        return f"{self.choice(['ask', 'deny', 'allow'])} contains {reason} if {{\n{body}}}\n"

    def tool(self, number: int) -> Json:
        name = f"{self.word()}_{number}"
        return {"name": name, "description": self.text(160), "inputSchema": self._object(0)}

    def _object(self, depth: int) -> Json:
        names = [self.word() for _ in range(self.randint(2, 7))]
        properties = {name: self._value(depth) | {"description": self.text(48)} for name in names}
        return {"type": "object", "properties": properties, "required": names[:1]}

    def _value(self, depth: int) -> Json:
        if depth < 2 and self.random() < 0.1:
            return self._object(depth + 1)
        return self.choice(
            [
                {"type": "string"},
                {"type": "string", "enum": [self.word(), self.word()]},
                {"type": "string", "pattern": f"^[a-z]{{1,{self.randint(2, 40)}}}$"},
                {"type": "integer", "minimum": 0, "maximum": self.randrange(1, 1000)},
                {"type": "array", "items": {"type": "string"}},
                {"anyOf": [{"type": "boolean"}, {"type": "null"}], "default": None},
            ]
        )
