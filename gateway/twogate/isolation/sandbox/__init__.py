"""Starting sandboxes, keeping them warm, and running commands in them."""
