"""Twogate as a Python library. Its public names are those of the `twogate` package.

`gateway.py` is the interface. It reaches a `Link` (`connection.py`), which is `local` or `remote`.
"""
