"""Turns a profile into the mounts and variables of a sandbox."""
