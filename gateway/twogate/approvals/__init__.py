"""Asking a person about a call, and waiting for the answer."""
