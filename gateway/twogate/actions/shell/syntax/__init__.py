"""Parsing a command into a tree."""
