"""The registries and the proxy that the user's package managers are set to."""
