"""The check of an agent's work before it stops."""
