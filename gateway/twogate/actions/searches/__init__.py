"""A read of a folder that opens the files in it, and which files those are.

The files are only listed when something depends on them: a secret that no sandbox hides, or a rule
on a path. The list may come out too long, and never too short.
"""
