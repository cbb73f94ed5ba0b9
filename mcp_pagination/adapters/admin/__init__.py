"""Exposes a ModelAdmin as MCP tools."""
