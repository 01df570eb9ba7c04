"""The model service: it runs checkpoints, and knows nothing of datasets or metrics."""
