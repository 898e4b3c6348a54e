"""Twogate, a governance gateway for AI agents.

The command line is the public interface. Every module below this one is private.
"""

__version__ = "0.1.0"
