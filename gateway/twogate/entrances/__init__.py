"""Wire formats. Each becomes a ToolCall and renders a Result; none decides anything."""
