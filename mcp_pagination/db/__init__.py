"""Transactions, row locks, timeouts and routing, across all of a project's databases."""
