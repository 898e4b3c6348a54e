"""The accepted copy of a config and its policies, from which Twogate decides.

A sandbox may change those files in the tree, so that git can finish. It first marks the folders
that it can write. A difference that is found under a busy mark waits for `twogate trust`, and any
other is the user's own, which takes force at once.
"""

from twogate.config.accepted.reading import generation, in_force, is_being_written, waiting

__all__ = ["generation", "in_force", "is_being_written", "waiting"]
