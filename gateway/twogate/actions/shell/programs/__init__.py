"""What each known program reads, writes, runs and connects to.

Each module has examiners: functions that fill in an `Invocation` from its arguments. `registry.py`
finds the one for a program's name.
"""
