"""twogate.yaml, and the settings that it becomes."""
