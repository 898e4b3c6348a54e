"""The `mask` section."""

from twogate.config.settings import PERSONAL_DATA, MaskSettings
from twogate.config.values import Value


def read_mask(section: Value) -> MaskSettings:
    return section.read_as(MaskSettings, results=_kinds, log=_kinds)


def _kinds(value: Value) -> frozenset[str]:
    return frozenset(value.each(lambda kind: kind.choice(PERSONAL_DATA, "kind of personal data")))
