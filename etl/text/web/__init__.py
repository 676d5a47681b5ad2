"""From web pages to clean text."""
