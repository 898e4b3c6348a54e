"""The embedded engine, and the rewriting that makes Regorus agree with OPA."""
