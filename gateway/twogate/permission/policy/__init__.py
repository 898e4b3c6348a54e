"""Loading a policy, keeping it current, and asking it about a call."""
