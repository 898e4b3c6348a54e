"""Agents' hooks: a small client, and the background gateway that answers it."""
