"""The MCP client: servers from `mcpServers` JSON, whose tools the model loads on demand."""
