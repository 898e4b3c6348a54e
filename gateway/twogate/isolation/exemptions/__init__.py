"""Decides which files with a secret's name are open all the same.

`verdicts` is the way in. `commits` reads what git has committed, and `ledger` keeps what is known
of where a file came from.
"""
