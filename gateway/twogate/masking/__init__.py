"""Replaces secrets and personal data with masks such as `[masked:github-token]`.

A secret is known by its format (`formats`) or by its value (`known_values`). A value that one
gateway learns is masked everywhere in its process. Which `personal` data is masked is up to each
gateway, so callers name the kinds.
"""

from twogate.masking.known_values import learn_environment as learn_environment
from twogate.masking.known_values import learn_settings as learn_settings
from twogate.masking.masks import MASK as MASK
from twogate.masking.masks import MaskedStream as MaskedStream
from twogate.masking.masks import masked as masked
from twogate.masking.masks import masked_json as masked_json
from twogate.masking.masks import masked_line as masked_line
from twogate.masking.masks import masked_lines as masked_lines
from twogate.masking.masks import masked_text as masked_text
from twogate.masking.masks import masks_for as masks_for
from twogate.masking.masks import may_hold as may_hold
from twogate.masking.masks import texts_in as texts_in
from twogate.masking.masks import without_personal_data as without_personal_data
from twogate.masking.personal import NO_KINDS as NO_KINDS
from twogate.masking.personal import Kinds as Kinds
