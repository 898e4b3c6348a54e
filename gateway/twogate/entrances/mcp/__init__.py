"""The MCP entrance."""
