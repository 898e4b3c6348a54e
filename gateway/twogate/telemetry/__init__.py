"""Metrics and traces of calls, and the limit on how many are under way.

The modules `metrics` and `spans` import their libraries, so they load only where they are used.
"""
