"""The kinds of step that a recipe is made of. `../planning.py` decides which of them it has."""
