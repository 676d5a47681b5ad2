"""Stages on text."""
