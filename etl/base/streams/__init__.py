"""Bytes on their way in: ranges of remote files, and compressed streams."""
