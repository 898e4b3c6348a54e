"""Works out which files a search, a copy or a removal of a folder would reach.

The files are listed only when something depends on them: a secret that no sandbox hides, or a rule
on a path. The list may come out too long, but never too short.
"""
