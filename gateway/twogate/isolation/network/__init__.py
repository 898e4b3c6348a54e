"""A sandbox's network: an empty namespace, and a proxy as its only way out."""
