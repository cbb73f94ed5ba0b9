"""Delivers change events and cancellations between processes, through the database."""
