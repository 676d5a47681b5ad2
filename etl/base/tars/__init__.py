"""Tar streams, and the samples in them."""
