"""Tokenizers and their engines, the layouts of token rows, and packing."""
