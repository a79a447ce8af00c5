"""A run: its folder, checkpoints, metrics and progress, and evaluating and watching its model."""
