"""A run's life: how it is created, attempted, gated, watched and ended."""
