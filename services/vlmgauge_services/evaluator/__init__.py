"""The evaluator: it owns datasets, runs and their results, and never imports torch."""
