"""JSON-RPC, the MCP protocol versions and the method table. It does not depend on HTTP."""
