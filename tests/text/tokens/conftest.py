import pytest

from etl.text.tokens import encoder


@pytest.fixture(autouse=True)
def fast_from_the_first_text(monkeypatch):
    """These tests have so little text that the reference would do it all."""
    monkeypatch.setattr(encoder, "_LITTLE_TEXT", 0)
