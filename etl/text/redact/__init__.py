"""Replacing personal data and secrets with placeholders."""
