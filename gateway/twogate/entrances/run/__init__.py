"""`twogate run`: a whole application under a profile."""
