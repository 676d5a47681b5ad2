"""Conversations as token rows with the loss on the answers."""
