"""The observer: process 1 in a sandbox, which starts commands and watches them.

It runs with the standard library alone, mounted apart from the rest of Twogate, so its
modules import only each other. It holds no capability. bubblewrap's mounts and namespaces
do the confining, so a race lost here costs evidence and not containment; the one exception
is in `guard`.
"""
