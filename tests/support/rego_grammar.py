"""Random policies and inputs, made of what people write."""

import json
import random
import re

_SLOT = re.compile(r"<([a-z]+)>")
TEXTS = [
    *("", "a", "ab", "A b ", "a,b", "/ws/a/.env", "x.pem", "b.a.com", "é😀", "10", "-1.50", " 1"),
    *('<"\n', "10.0.0.1", "10.0.0.0/8", "1.2.3", "2024-02-29T23:30:00+02:00", "1h30m", "10KB"),
]
NUMBERS = [0, 1, 2, 3, -1, -7, 100, 0.1, 0.2, 0.3, 1.1, 3.3, 2.5, -2.5, 19.99, 1234567.5]
FIELDS = {"s": ["s", "o.s"], "n": ["n", "o.n"], "b": ["b"], "a": ["a", "o.a"], "o": ["o", "p"]}
# <s>tring, <n>umber, <b>oolean, <a>rray, <o>bject, se<t>, <c>ollection, <x> for any, <q>uery.
FORMS = {
    "s": """
        lower(<s>) ~ upper(<s>) ~ trim_space(<s>) ~ trim(<s>, <s>) ~ trim_left(<s>, <s>)
        trim_right(<s>, <s>) ~ trim_prefix(<s>, <s>) ~ trim_suffix(<s>, <s>) ~ type_name(<x>)
        replace(<s>, <s>, <s>) ~ substring(<s>, <n>, <n>) ~ concat(<s>, [<s>, <s>])
        concat(",", <c>) ~ sprintf(<format>, [<x>]) ~ sprintf("%v: %s", [<x>, <x>])
        sprintf(<format>, <a>) ~ json.marshal(<x>) ~ format_int(<n>, 16) ~ format_int(<n>, 10)
        base64.encode(<s>) ~ base64.decode(base64.encode(<s>)) ~ hex.encode(<s>)
        base64url.encode(<s>) ~ urlquery.encode(<s>) ~ regex.replace(<s>, <regex>, <s>)
        $"{<x>} and \\{{<s>}}" ~ time.weekday(<time>) ~ time.format(<time>) ~ glob.quote_meta(<s>)
        strings.replace_n({"a": <s>, "b": "a"}, <s>) ~ strings.reverse(<s>) ~ label(<x>)
        time.weekday([<ns>, <zone>]) ~ time.format([<ns>, <zone>, "2006-01-02 15:04"])
    """,
    "n": """
        (<n> + <n>) ~ (<n> - <n>) ~ (<n> * <n>) ~ (<n> / <n>) ~ (<n> % <n>) ~ <n> + <n> * <n>
        count(<c>) ~ count(<s>) ~ sum([<n>, <n>, <n>]) ~ sum(<c>) ~ product([<n>, <n>]) ~ abs(<n>)
        round(<n>) ~ ceil(<n>) ~ floor(<n>) ~ to_number(<s>) ~ to_number(<x>) ~ indexof(<s>, <s>)
        max([<n>, <n>]) ~ time.clock(<time>)[0] ~ time.parse_duration_ns(<s>) ~ twice(<n>)
        units.parse_bytes(<s>) ~ units.parse(<s>) ~ semver.compare(<s>, "1.2.0") ~ limit
        strings.count(<s>, <s>) ~ <ns> ~ time.add_date(<ns>, <n>, 1, <n>) ~ bits.and(<n>, <n>)
        time.parse_ns("2006-01-02", substring(<s>, 0, 10)) ~ time.parse_rfc3339_ns(<s>)
    """,
    "b": """
        (<s> == <s>) ~ (<n> == <n>) ~ (<x> != <x>) ~ (<n> <= <n>) ~ (<n> > <n>) ~ (<x> >= <x>)
        (<x> in <c>) ~ (<x> in <x>) ~ (<x>, <x> in <c>) ~ startswith(<s>, <s>) ~ endswith(<s>, <s>)
        contains(<s>, <s>) ~ regex.match(<regex>, <s>) ~ glob.match(<glob>, <delimiters>, <s>)
        is_string(<x>) ~ is_number(<x>) ~ is_null(<x>) ~ is_set(<x>) ~ small(<x>) ~ flag
        net.cidr_contains("10.0.0.0/8", <s>) ~ net.cidr_is_valid(<s>) ~ json.is_valid(<s>)
        object.subset(<o>, <o>) ~ object.subset(<c>, <c>) ~ strings.any_prefix_match(<s>, <c>)
        strings.any_suffix_match(<c>, <s>) ~ semver.is_valid(<x>) ~ base64.is_valid(<s>)
    """,
    "a": """
        [<x>, <x>] ~ [<s>, <s>] ~ [<n>] ~ [] ~ split(<s>, <s>) ~ sort(<c>) ~ array.concat(<a>, <a>)
        array.slice(<a>, <n>, <n>) ~ array.reverse(<a>) ~ numbers.range(1, <digit>)
        [<new> | some <same> in <c>; <q>] ~ [<x> | <q>] ~ regex.split(<regex>, <s>)
        time.date(<time>) ~ time.clock([<ns>, <zone>]) ~ time.diff(<ns>, <ns>) ~ indexof_n(<s>, <s>)
    """,
    "o": """
        {"a": <x>} ~ {"s": <s>, "n": <n>} ~ {} ~ {<s>: <x>} ~ object.union(<o>, <o>) ~ table
        object.remove(<o>, <c>) ~ object.filter(<o>, <c>) ~ object.union_n([<o>, <o>])
        {<new>: <x> | some <same>, _ in <o>} ~ {<s>: <x> | <q>} ~ json.remove(<o>, ["a/0", "s"])
        json.filter(<o>, ["a", "n"]) ~ json.patch(<o>, [{"op": "add", "path": "/z", "value": <n>}])
    """,
    "t": """
        {<x>, <x>} ~ {<s>, <s>} ~ set() ~ (<t> | <t>) ~ (<t> & <t>) ~ (<t> - <t>) ~ members
        object.keys(<o>) ~ {<new> | some <same> in <c>} ~ {<x> | <q>} ~ union({<t>, <t>})
        intersection({<t>, <t>}) ~ {<new> | walk(<c>, [_, <same>])}
    """,
    "x": """
        <s> ~ <n> ~ <b> ~ <c> ~ <s> ~ <n> ~ null ~ object.get(<o>, <s>, <x>) ~ max(<c>) ~ min(<c>)
        object.get(<o>, ["a", 0], <x>) ~ input.a[<n>] ~ input.o[<s>] ~ members[<x>] ~ table[<s>]
        json.unmarshal(<s>) ~ data.t.limit ~ input.p[<x>]
    """,
    "c": "<a> ~ <o> ~ <t>",
    "q": """
        <b> ~ <b> ~ not <b> ~ not <b> ~ <field> ~ not <field> ~ <q>; <q> ~ <q>; <q>
        not <field> == <x> ~ <field> = <x> ~ not <x> in <c> ~ <field> != <x> ~ not <n> > <n>
        some <new> in <c>; <q> ~ some <new>, <new> in <c>; <q> ~ <new> := <x>; <q>
        every <new> in <field> { <same> != <x>; <q> }
        every <new>, _ in <c> { <same>; <q> }
        some {"s": <new>, "n": _} in [input.o.o, input.p]; <q> ~ <x> ~ not <x>
        some <new>; input.a[<same>]; <q> ~ input.a[_] == <x> ~ [<new>, _] := input.a; <q>
        <new> := input.o[_]; <q> ~ {"s": <new>} = input.p; <q> ~ <b> with <mock>
        not <b> with <mock> ~ <new> := <reader> with <mock>; <q>
    """,
    "reader": "limit ~ flag ~ members ~ table ~ twice(<n>) ~ label(<x>) ~ nested ~ count(<c>)",
    "mock": """
        input.n as <n> ~ input as {"n": <n>, "a": <a>} ~ input.o.s as <s> ~ limit as <n>
        data.t.flag as <b> ~ members as <t> ~ twice as <n> ~ twice as abs ~ count as <n>
        data.extra as <x> ~ lower as upper ~ small as is_string ~ table as <o>
        input.a as <a> with limit as <n>
    """,
    "ns": 'time.parse_rfc3339_ns("2024-01-31T23:30:00.5+02:00") ~ 1719792000000000000 ~ 0',
    "time": "<ns> ~ [<ns>, <zone>]",
    "zone": '"UTC" ~ "Europe/Berlin" ~ "America/New_York" ~ ""',
    "digit": "0 ~ 1 ~ 3",
    "delimiters": '[] ~ ["/"] ~ null ~ [".", "/"]',
    "glob": '"*" ~ "**.pem" ~ "/ws/**" ~ "*.a.com" ~ "{a,ab}" ~ "[a-c]*" ~ "a?" ~ "?" ~ "**/.env"',
    "regex": r"`^a` ~ `\d+` ~ `\w$` ~ `(?i)a\s` ~ `[,.]` ~ `(`",
    "format": '"%v" ~ "%s" ~ "%d" ~ "%.2f" ~ "%q" ~ "%5v|" ~ "%-5s|" ~ "%03d" ~ "%t" ~ "100%"',
    "rule": """
        r := <x> ~ r := <s> ~ r := <n> ~ r := <b> ~ r if { <q> } ~ r if { <q> }
        r := <x> if { <q> }
        default r := "none"¶r := <x> if { <q> } ~ r if { <q> }¶r if { <q> }
        r := <x> if { <q> } else := <x> if { <q> } else := <x> ~ r contains <x> if { <q> }
        r contains <s> if { <q> }¶r contains {"id": <x>} if { <q> } ~ r[<s>] := <x> if { <q> }
        r.a.b := <x> if { <q> }¶r.c contains <x> ~ r := <n> if { <q> }¶r := <n> if { <q> }
        r := [<new> | <same> := <reader> with <mock>] ~ r if not <b>
        f(v) := <x> if { v; <q> } else := <x>¶r := f(<x>) ~ r := <x> if { <q> } else if { <q> }
        default f(_) := 0¶f(1) := <x>¶f("a") := <x> if { <q> }¶r := f(<field>)
    """,
}
CHOICES = {
    kind: [form.strip() for line in forms.strip().splitlines() for form in line.split(" ~ ")]
    for kind, forms in FORMS.items()
}
HELPERS = {
    "nested": "nested := [v | v := [limit, flag] with input.b as true]",
    "label": 'label(v) := lower(v) if is_string(v) else := "other"',
    "twice": "twice(v) := v * 2",
    "small": "small(v) if v < limit\nsmall(v) if v == null",
    "limit": "default limit := 2\nlimit := input.n if input.b",
    "flag": "flag if input.b == true",
    "members": "members contains v if some v in input.a",
    "table": "table[k] := v if { some k, v in input.o; k != `a` }",
}


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.scope, self.count = [], 0

    def policy(self):
        text = self.expand("rule", self.chance.choice([2, 3, 3, 4])).replace("¶", "\n")
        text = text.replace("not true", "false")  # OPA 1.17 drops a body that is only `not true`
        for name, definition in HELPERS.items():
            text += f"\n{definition}" * (name in text)
        return text

    def input(self):
        return self.value("o", 2)

    def value(self, kind, depth):
        pick = self.chance.choice
        if depth < 2 and self.chance.random() < 0.1:
            kind = pick("snbao0")
        if kind == "o":
            keys = [key for key in ("snbaop" if depth else "sn") if self.chance.random() < 0.85]
            return {key: self.value(key.replace("p", "o"), max(depth - 1, 0)) for key in keys}
        if kind == "a":
            return [self.value(pick("ssn"), 0) for _ in range(pick([0, 1, 2, 2, 3]))]
        return pick({"s": TEXTS, "n": NUMBERS, "b": [True, True, False], "0": [None]}[kind])

    def leaf(self, kind):
        pick, roll = self.chance.choice, self.chance.random()
        if self.scope and roll > 0.6:
            return pick(self.scope)
        if kind == "field" or roll < 0.06:
            return "input." + pick([*"snbaop", "o.s", "absent", "s.absent"])
        kind = {"x": pick("snbaot"), "c": pick("aot")}.get(kind, kind)
        if kind == "t":
            return pick(['{"a", "s"}', "{1, 2}", "set()"])
        if roll < 0.4:
            return "input." + pick(FIELDS[kind])
        literals = {"a": [["a", "ab"], [2, 1], []], "o": [{"a": 1}, {"s": "a", "a": [1]}]}
        literals |= {"s": TEXTS, "n": NUMBERS, "b": [True, False]}
        return json.dumps(pick(literals[kind]), ensure_ascii=False)

    def expand(self, kind, depth):
        if kind == "field" or (kind in "snbaotxc" and len(kind) == 1 and depth <= 0):
            return self.leaf(kind)
        if kind == "q" and depth <= 0:
            return self.chance.choice(["", "not "]) + self.leaf("field")
        outer, own = self.scope, []

        def fill(slot):
            if slot[1] == "new":
                self.count += 1
                own.append(f"v{self.count}")
            if slot[1] in ("new", "same"):
                return own[-1]
            self.scope = outer + own if slot[1] == "q" else outer
            steps = [0, 1] if kind in ("x", "c") or slot[1] == "q" else [1, 1, 2]
            return self.expand(slot[1], depth - self.chance.choice(steps))

        text = _SLOT.sub(fill, self.chance.choice(CHOICES[kind]))
        self.scope = outer
        return text
