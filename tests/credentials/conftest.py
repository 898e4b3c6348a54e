from support.oauth import protected, protected_server  # noqa: F401
from support.other_issuer import other  # noqa: F401
