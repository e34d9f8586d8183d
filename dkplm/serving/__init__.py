"""A loaded model behind HTTP or MCP. Nothing here imports torch."""
