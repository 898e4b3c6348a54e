"""Makes git's connections to remotes over SSH, in folders and by `git://`.

git stays in its sandbox. What it sends only chooses among the URLs that the sandbox has access to.
"""
