"""The user's own commands and URLs, which are called around each call."""
