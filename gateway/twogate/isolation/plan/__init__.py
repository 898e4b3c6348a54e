"""From a profile to the mounts and variables of a sandbox."""
