"""Selects a small, hard and varied benchmark from predictions and embeddings."""
