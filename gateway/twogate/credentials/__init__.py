"""What stays outside a sandbox and acts for it, so that no credential has to enter."""
