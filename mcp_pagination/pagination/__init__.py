"""Queryset pagination with encrypted cursors. This package does not depend on MCP or HTTP."""
