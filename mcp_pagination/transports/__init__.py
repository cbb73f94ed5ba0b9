"""The transports: Streamable HTTP, stdio, and internal calls from the project."""
