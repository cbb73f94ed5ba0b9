"""Builds requests inside the process, and runs them through the project's middleware."""
