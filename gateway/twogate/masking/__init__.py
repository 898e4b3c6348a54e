"""Replaces secrets with masks such as `[masked:github-token]`.

A secret is known by its format (`formats`) or by its value (`known_values`). A value that one
gateway learns is masked everywhere in its process.
"""

from twogate.masking.known_values import learn_environment as learn_environment
from twogate.masking.known_values import learn_settings as learn_settings
from twogate.masking.masks import MASK as MASK
from twogate.masking.masks import MaskedStream as MaskedStream
from twogate.masking.masks import masked as masked
from twogate.masking.masks import masked_json as masked_json
from twogate.masking.masks import masked_lines as masked_lines
from twogate.masking.masks import masked_text as masked_text
from twogate.masking.masks import masks_for as masks_for
from twogate.masking.masks import texts_in as texts_in
