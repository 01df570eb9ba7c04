"""The evaluator's calls to the model and corruption services."""
