"""Helper models that judges, editors and benchmark selection use. torch loads at first use."""
