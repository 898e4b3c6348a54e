"""Recognises the schemas that most tools have, which are valid in draft 6 and every later one.

Applying a metaschema takes milliseconds for each tool. It still judges every other schema, and
words every fault.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

_Type = Literal["array", "boolean", "integer", "null", "number", "object", "string"]
_Count = Annotated[int, Meta(ge=0)]
_Number = int | float
_SOME = Meta(min_length=1)


class _Plain(
    msgspec.Struct,
    forbid_unknown_fields=True,
    rename=lambda name: {"schema": "$schema", "ref": "$ref", "defs": "$defs"}.get(name, name),
):
    # ruff: noqa: N815
    schema: str = ""
    ref: str = ""
    title: str = ""
    description: str = ""
    format: str = ""
    pattern: str = ""
    default: Any = None
    const: Any = None
    examples: list[Any] = []
    deprecated: bool = False
    readOnly: bool = False
    uniqueItems: bool = False
    type: _Type | Annotated[list[_Type], _SOME] | UnsetType = UNSET
    enum: Annotated[list[str | _Number | bool | None], _SOME] | UnsetType = UNSET
    required: list[str] = []
    minimum: _Number = 0
    maximum: _Number = 0
    exclusiveMinimum: _Number = 0
    exclusiveMaximum: _Number = 0
    minLength: _Count = 0
    maxLength: _Count = 0
    minItems: _Count = 0
    maxItems: _Count = 0
    items: "_Plain | bool" = True
    additionalProperties: "_Plain | bool" = True
    propertyNames: "_Plain | bool" = True
    properties: "dict[str, _Plain | bool]" = {}
    defs: "dict[str, _Plain | bool]" = {}
    definitions: "dict[str, _Plain | bool]" = {}
    allOf: "Annotated[list[_Plain | bool], _SOME] | UnsetType" = UNSET
    anyOf: "Annotated[list[_Plain | bool], _SOME] | UnsetType" = UNSET
    oneOf: "Annotated[list[_Plain | bool], _SOME] | UnsetType" = UNSET

    def __post_init__(self) -> None:
        for listed in (self.type, self.enum, self.required):
            if isinstance(listed, list) and len(set(listed)) < len(listed):
                raise ValueError("an item is repeated")


def is_plainly_valid(schema: object) -> bool:
    """False does not mean that it is invalid."""
    try:
        msgspec.convert(schema, _Plain)
    except msgspec.ValidationError:
        return False
    return True
