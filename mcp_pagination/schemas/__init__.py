"""JSON Schemas for arguments and results, and the validation and coercion of arguments."""
