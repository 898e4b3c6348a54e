"""Replaces secrets with masks such as `[masked:github-token]`.

A secret is known by its format (`formats`) or by its value (`known_values`). A value that one
gateway learns is masked everywhere in its process.
"""

from twogate.masking.known_values import learn_environment, learn_settings
from twogate.masking.masks import (
    MASK,
    masked,
    masked_json,
    masked_lines,
    masked_text,
    masks_for,
    texts_in,
)
from twogate.masking.streams import Stream
from twogate.masking.truncation import MARGIN, head_without_half, tail_without_half

__all__ = [
    "MARGIN",
    "MASK",
    "Stream",
    "head_without_half",
    "learn_environment",
    "learn_settings",
    "masked",
    "masked_json",
    "masked_lines",
    "masked_text",
    "masks_for",
    "tail_without_half",
    "texts_in",
]
