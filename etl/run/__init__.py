"""Committing, resuming, the ordered window and clusters. Nothing here knows a file format."""
