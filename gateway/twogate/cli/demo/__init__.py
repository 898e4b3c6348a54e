"""`twogate demo`."""
