"""The tools on offer, and how each is run."""
