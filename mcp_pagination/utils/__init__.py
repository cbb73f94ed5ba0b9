"""JSON, HTML, text parsing and class utilities. Nothing here depends on the rest of the app."""
