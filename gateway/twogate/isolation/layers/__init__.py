"""A project's layer: a copy-on-write view of the user's toolchain caches and environments."""
