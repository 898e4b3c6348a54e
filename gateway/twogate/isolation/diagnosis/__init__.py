"""Explains why a machine cannot isolate, and how to fix it. `twogate doctor` uses this."""
