"""A real OPA server as the engine."""
