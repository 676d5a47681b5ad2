"""Shards of exactly N samples."""
