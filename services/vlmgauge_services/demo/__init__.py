"""A small built-in question set, and the command that gates a real checkpoint on it."""
