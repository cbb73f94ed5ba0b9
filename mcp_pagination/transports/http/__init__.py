"""The Streamable HTTP transport: the view, its authentication, and its streams."""
