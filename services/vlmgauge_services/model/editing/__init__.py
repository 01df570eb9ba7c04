"""Finds things in images, and runs generative editors. torch loads at first use."""
