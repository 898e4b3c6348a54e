"""Decides from the observer's reports whether the sandbox made a call fail."""
