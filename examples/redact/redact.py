#!/usr/bin/env python3
"""An `after` handler that replaces each result with a copy in which people's names are masked.

`anonymize` is a stand-in that knows a name by its title. Put Presidio or the like in its place.
"""

import json
import re
import sys

NAME = re.compile(r"\b(?:Mr|Mrs|Ms|Dr)\.? [A-Z][a-z]+(?: [A-Z][a-z]+)?")


def anonymize(text):
    # Twogate refuses an edit that would write a stand-in of this form over the real value.
    return NAME.sub("[masked:PERSON]", text)


def redacted(value):
    if isinstance(value, str):
        return anonymize(value)
    if isinstance(value, list):
        return [redacted(item) for item in value]
    if isinstance(value, dict):
        return {anonymize(key): redacted(item) for key, item in value.items()}
    return value


def redacted_block(block):
    if "resource" in block:
        return block | {"resource": redacted_block(block["resource"])}
    texts = {key: block[key] for key in ("text", "title", "description") if key in block}
    return block | redacted(texts)


result = json.load(sys.stdin)["result"]
content = [redacted_block(block) for block in result["content"]]
structured = redacted(result.get("structured_content"))
json.dump({"result": {"content": content, "structured_content": structured}}, sys.stdout)
