"""Runs the commands that an agent hands back through the wrapper, in a sandbox."""
