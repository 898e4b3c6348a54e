"""Whether the sandbox is why a call failed, from what the observer saw."""
