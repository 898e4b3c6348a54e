from support.oauth import protected, protected_server  # noqa: F401
