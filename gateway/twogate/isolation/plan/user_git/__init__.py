"""Gives git in a sandbox the user's own configuration, less its credentials."""
