"""A small built-in question set, and the command that scores a real checkpoint on it."""
