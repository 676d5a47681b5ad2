"""The user's own functions as stages."""
