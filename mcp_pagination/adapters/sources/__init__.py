"""A resource source as a model adapter."""
