"""Reading and writing text, JSON and lines."""
