"""The rules that reject a text by its length, repetition or quality."""
