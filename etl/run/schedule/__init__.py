"""Tasks in flight."""
