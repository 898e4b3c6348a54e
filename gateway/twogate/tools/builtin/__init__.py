"""The built-in tools: the shell, the file tools and `fetch_url`."""
