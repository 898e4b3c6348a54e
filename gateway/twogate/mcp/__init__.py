"""The Model Context Protocol, as far as Twogate's client and server share it."""
