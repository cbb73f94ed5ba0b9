"""The worker's side of background tools."""
