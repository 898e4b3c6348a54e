"""Works out the actions of a shell command. The command is only ever parsed, never run.

Start at `command.py`. `syntax/` parses the text, `evaluate/` follows the tree as bash would run
it, `programs/` knows what each program does with its arguments, and `effects.py` collects the
resulting actions.
"""
