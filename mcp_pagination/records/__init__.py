"""The record tools: one fixed set of tools over every model that a server has registered."""
