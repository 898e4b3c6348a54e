"""What each known program reads, writes, runs and connects to."""
