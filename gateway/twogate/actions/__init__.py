"""What a call would do, as facts for the policy."""
