"""Formats that are read: planning splits and turning them into rows."""
