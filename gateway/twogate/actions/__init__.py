"""Works out what a call would do, as the actions that a policy decides on.

Start at `interpreter.py`. Nothing here runs a command, changes a file or uses the network.
"""
