"""Follows a parsed command as bash would run it, to collect its effects. Start at `walker.py`."""
