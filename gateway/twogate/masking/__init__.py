"""Replaces secrets with masks such as `[masked:github-token]`.

A secret is known by its format (`formats`) or by its value (`known_values`). A value that one
gateway learns is masked everywhere in its process.
"""

from twogate.masking.known_values import learn_environment, learn_settings
from twogate.masking.masks import (
    MASK,
    MaskedStream,
    masked,
    masked_json,
    masked_lines,
    masked_text,
    masks_for,
    texts_in,
)
from twogate.masking.truncation import MARGIN, trim_head, trim_tail

__all__ = [
    "MARGIN",
    "MASK",
    "MaskedStream",
    "learn_environment",
    "learn_settings",
    "masked",
    "masked_json",
    "masked_lines",
    "masked_text",
    "masks_for",
    "texts_in",
    "trim_head",
    "trim_tail",
]
