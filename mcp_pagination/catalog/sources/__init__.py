"""Rows as resources, prompts and tools, and the format strings that describe them."""
