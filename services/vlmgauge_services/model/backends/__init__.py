"""The ways to run a checkpoint, and the choice among them."""
