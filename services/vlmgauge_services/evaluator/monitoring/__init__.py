"""Follows model lines over time: their series for Prometheus, and the monitors that feed them."""
