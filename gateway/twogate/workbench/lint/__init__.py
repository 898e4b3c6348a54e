"""`policy lint`: mistakes in rules that load, but do not do what they say."""
