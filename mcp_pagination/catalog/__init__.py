"""The tools, resources and prompts that a project exposes, and their authorization."""
