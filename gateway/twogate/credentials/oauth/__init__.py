"""OAuth towards remote MCP servers. The protocol is the MCP SDK's, and the storage Twogate's."""
