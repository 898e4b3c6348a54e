"""What the records mean: calls, approvals and sessions."""
