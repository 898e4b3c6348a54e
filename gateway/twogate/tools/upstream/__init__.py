"""The MCP servers behind the gateway, and Twogate as their client."""
