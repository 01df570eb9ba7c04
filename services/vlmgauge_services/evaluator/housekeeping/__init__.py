"""Measures what the store holds, and removes what nothing needs."""
