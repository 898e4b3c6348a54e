"""The schema gate, which holds a call's arguments to its tool's JSON Schema."""
