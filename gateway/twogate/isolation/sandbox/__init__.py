"""Starts sandboxes, keeps them for reuse, and runs commands in them."""
